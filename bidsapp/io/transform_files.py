"""Transforms in ITK's formats, which ANTs and nitransforms read. These use LPS coordinates."""

from pathlib import Path

import nibabel
import numpy as np
from isal import igzip
from nibabel import affines

from bidsapp.io import files, nifti
from bidsapp.preprocess.transforms import Warp

_FLIP = np.array([-1.0, -1, 1, 1])
"""Between RAS and LPS."""
_STEPS_PER_MM = 128
"""Displacements are rounded to this, so that they compress."""


def encode_affines(transforms: np.ndarray) -> bytes:
    """Return the text file for the ``(n, 4, 4)`` ``transforms``, which are in RAS mm."""
    lines = ["#Insight Transform File V1.0"]
    for index, matrix in enumerate(transforms * np.outer(_FLIP, _FLIP)):
        parameters = " ".join(f"{value:.9g}" for value in (*matrix[:3, :3].flat, *matrix[:3, 3]))
        lines += [f"#Transform {index}", "Transform: AffineTransform_float_3_3"]
        lines += [f"Parameters: {parameters}", "FixedParameters: 0 0 0", ""]
    return "\n".join(lines).encode()


def read_affines(path: Path) -> np.ndarray:
    """Return the ``(n, 4, 4)`` transforms that ``encode_affines`` stored at ``path``."""
    lines = [line for line in files.read_text(path).splitlines() if line.startswith("Parameters:")]
    with files.translate_read_errors(path):
        rows = np.array([line.split()[1:] for line in lines], float)
        matrices = [affines.from_matvec(row[:9].reshape(3, 3), row[9:]) for row in rows]
    return np.array(matrices) * np.outer(_FLIP, _FLIP)


def round_warp(warp: Warp) -> Warp:
    """Return ``warp`` at the precision of its file."""
    return Warp((warp.displacements * _STEPS_PER_MM).round() / _STEPS_PER_MM, warp.affine)


def encode_warp(warp: Warp) -> bytes:
    """Return ``warp`` as a compressed NIfTI displacement field."""
    vectors = (round_warp(warp).displacements * _FLIP[:3]).astype(np.float32)
    image = nibabel.Nifti1Image(vectors[:, :, :, None], warp.affine)
    image.set_qform(warp.affine, "aligned")
    image.header.set_intent("vector")
    image.header.set_xyzt_units("mm")
    return bytes(igzip.compress(image.to_bytes(), nifti.COMPRESSION_LEVEL, mtime=0))


def read_warp(path: Path) -> Warp:
    """Return the displacement field at ``path``."""
    components = np.stack(list(nifti.iterate_volumes(path)), axis=-1)
    return Warp(components * _FLIP[:3], nifti.read_space(path).affine)
