"""Preprocessing of raw scans against MCFLIRT, the ANTs script and the normalised copies.

python -m benchmarks.raw.accuracy PEER_DIRECTORY MULTIBAND_DIRECTORY

The first is the output of ``benchmarks.raw.ants_peer``. The second is ``data/examples/src`` of the
wheel ``rapidtide==2.2.7``. ``antsApplyTransforms`` must be on ``PATH``.
"""

import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from nilearn import image
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.states.data import get_data_directory
from bidsapp.cli.app import main
from bidsapp.denoise.confounds import MOTION
from bidsapp.io import raw_images
from bidsapp.preprocess.motion import estimate_motion
from bidsapp.preprocess.transforms import compute_motion_parameters
from bidsapp.preprocess.volume import Volume

_FWHM_MM = 8
_MCFLIRT_SIGNS = np.array([1, -1, -1, 1, -1, -1])
"""MCFLIRT gives the correction, in LAS axes, and statecast the movement, in RAS axes."""


def run_participant(bids: Path, output_directory: Path, *options: str) -> Path:
    """Run the participant level on ``bids`` with ``options``, and return ``output_directory``."""
    arguments = [str(bids), str(output_directory), "participant", "--nprocs", "1", "--no-reports"]
    if main([*arguments, *options]):
        raise RuntimeError(f"The participant level failed on {bids}.")
    return output_directory


def copy_with_block_events(scans: Path, target: Path) -> Path:
    """Copy ``forrest-raw`` from ``scans`` to ``target``, with the events of ``forrest-mni``."""
    shutil.copytree(scans / "forrest-raw", target, copy_function=shutil.copyfile)
    (events,) = scans.glob("forrest-mni/sub-02/func/*_events.tsv")
    shutil.copyfile(events, target / "sub-02/func" / events.name)
    return target


def correlate_zmaps(actual_directory: Path, expected_directory: Path) -> pd.Series:
    """Return r by contrast between the z-maps in ``actual_directory`` and ``expected_directory``.

    Both are smoothed by 8 mm, and compared in the voxels that both cover.
    """
    correlations = {}
    for path in sorted(expected_directory.rglob("*_statmap.nii.gz")):
        ending = path.name.partition("_contrast-")[2]
        (actual_path,) = actual_directory.rglob(f"*_contrast-{ending}")
        actual = image.resample_to_img(actual_path, path, "linear")
        mask = (image.get_data(actual) != 0) & (image.get_data(path) != 0)
        values = [image.smooth_img(zmap, _FWHM_MM).get_fdata()[mask] for zmap in (actual, path)]
        correlations[ending.partition("_")[0]] = np.corrcoef(values)[0, 1]
    return pd.Series(correlations)


def compare_normalisations(output_directory: Path, peer: Path) -> pd.Series:
    """Return r with the template in its brain, for ``output_directory`` and the ANTs ``peer``.

    ANTs applies statecast's warp to the peer's own T1w, so that only the warps differ.
    """
    (warp,) = output_directory.glob("*/anat/*_xfm.nii.gz")
    (written,) = output_directory.glob("*/anat/*space-*_T1w.nii.gz")
    warped, template = output_directory / "warped.nii", peer / "template.nii"
    arguments = ["-i", peer / "t1w_n4.nii", "-r", template, "-t", warp, "-o", warped]
    subprocess.run(["antsApplyTransforms", "-d", "3", *arguments], check=True)
    mask = image.get_data(peer / "mask.nii") > 0
    paths = {"ANTs": peer / "t1w_template.nii", "statecast's warp": warped, "its T1w": written}
    values = {name: image.get_data(path)[mask] for name, path in paths.items()}
    return pd.DataFrame(values).corrwith(pd.Series(image.get_data(template)[mask]))


def compare_with_mcflirt(source: Path, directory: Path) -> pd.DataFrame:
    """Return r and MCFLIRT's SD by motion parameter, for the multiband run in ``source``.

    Its header has no orientation, so a copy with one is written into ``directory``.
    """
    (func := directory / "bids/sub-01/func").mkdir(parents=True)
    run = nibabel.load(source / "sub-HAPPYTEST.nii.gz")
    nibabel.save(nibabel.Nifti1Image(run.dataobj, run.affine), func / "sub-01_task-rest_bold.nii")
    shutil.copyfile(source / "sub-HAPPYTEST.json", func / "sub-01_task-rest_bold.json")
    output = run_participant(directory / "bids", directory / "out", "--denoising-method", "none")
    actual = pd.read_csv(next(output.rglob("*confounds*.tsv")), sep="\t")[list(MOTION)]
    expected = np.loadtxt(source / "sub-HAPPYTEST_mcf.par")[:, [3, 4, 5, 0, 1, 2]] * _MCFLIRT_SIGNS
    to_mm = np.repeat([1, 50], 3)
    actual, expected = (
        to_mm * (x - x.mean()) for x in (actual, pd.DataFrame(expected, columns=MOTION))
    )
    table = pd.DataFrame({"r": actual.corrwith(expected), "sd_mm": expected.std()})
    table.loc["all six", "r"] = actual.stack().corr(expected.stack())
    table.loc["displacement", "r"] = (
        actual.diff().abs().sum(axis=1)[1:].corr(expected.diff().abs().sum(axis=1)[1:])
    )
    return table


def measure_planted_motion(volume: Volume, deviations: np.ndarray, noise: float) -> np.ndarray:
    """Return the ``(volumes, 6)`` errors, in mm and degrees, for moved copies of ``volume``.

    SciPy plants parameters with the ``(volumes,)`` standard ``deviations``. Each copy gets a gain,
    and white noise with the standard deviation ``noise``.
    """
    rng, sizes = np.random.default_rng(0), volume.voxel_sizes
    reference = Volume(volume.values, np.diag([*sizes, 1]))
    centre = sizes * ndimage.center_of_mass(volume.values)
    expected, copies = rng.normal(size=(len(deviations), 6)) * deviations[:, None], []
    for row in expected:
        inverse = Rotation.from_euler("xyz", row[3:], degrees=True).as_matrix().T
        matrix, offset = inverse * sizes / sizes[:, None], centre - inverse @ (centre + row[:3])
        moved = ndimage.affine_transform(volume.values, matrix, offset / sizes, mode="nearest")
        moved = rng.uniform(0.9, 1.3) * moved + rng.normal(0, noise, moved.shape)
        copies.append(Volume(moved, reference.affine))
    actual = compute_motion_parameters(estimate_motion(copies, reference), centre, np.eye(3))
    return actual * np.repeat([1, 180 / np.pi], 3) - expected


def print_comparisons(peer: Path, multiband: Path, directory: Path) -> None:
    """Print each comparison with ``peer`` and ``multiband``. Outputs go into ``directory``."""
    scans = get_data_directory() / "scans"
    bids = copy_with_block_events(scans, directory / "bids")
    volume = next(raw_images.iterate_volumes(next(bids.rglob("*_bold.nii.gz"))))
    noise = 0.02 * volume.values[volume.compute_foreground()].mean()
    errors = measure_planted_motion(volume, np.repeat([0.1, 1, 3], 10), noise)
    print("Largest errors in planted motion:", np.abs(errors).max(axis=0).round(3))
    for method in "nonaggr", "none":
        option = "--denoising-method", method
        actual = run_participant(bids, directory / "raw", *option)
        expected = run_participant(scans / "forrest-mni", directory / "mni", *option)
        print(f"z-maps with {method}:", correlate_zmaps(actual, expected).round(3).to_dict())
    print("T1w against the template:", compare_normalisations(actual, peer).round(3).to_dict())
    print(compare_with_mcflirt(multiband, directory / "multiband").round(3))


if __name__ == "__main__":
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as temporary:
        print_comparisons(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary))
