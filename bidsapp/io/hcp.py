"""File layout, events and motion of HCP Young Adult, which has no BIDS sidecars or tables."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.denoise import confounds
from bidsapp.errors import DataError
from bidsapp.io.tables import read_plain_numbers

REGISTRATIONS = ("MSMAll", "MSMSulc")
"""In order of preference."""
RESULTS = Path("MNINonLinear", "Results")
SPACE = "MNI152NLin6Asym"
REPETITION_TIME = 0.72
MOTION = "Movement_Regressors.txt"
EVENTS = "EVs"
CONTRAST_NAMES = "Contrasts.txt"

CONDITIONS = {
    "EMOTION": ("fear", "neut"),
    "GAMBLING": ("loss", "win"),
    "LANGUAGE": ("math", "story"),
    "MOTOR": ("cue", "lf", "lh", "rf", "rh", "t"),
    "RELATIONAL": ("match", "relation"),
    "SOCIAL": ("mental", "rnd"),
    "WM": tuple(
        f"{n}bk_{stimulus}" for n in "02" for stimulus in ("body", "faces", "places", "tools")
    ),
}
"""The other files in ``EVs`` overlap these."""

CONTRASTS = {"MOTOR": {"avg": dict.fromkeys(CONDITIONS["MOTOR"][1:], 0.2)}}
"""With the conditions, the 25 contrasts of Cohen et al. (2020)."""


def get_level2_directory(task: str, suffix: str) -> Path:
    """Return the level-2 FEAT directory of ``task`` and ``suffix``, relative to a subject."""
    return RESULTS / f"tfMRI_{task}" / f"tfMRI_{task}_hp200_s2_level2{suffix}.feat"


def get_z_map_path(contrast_number: int) -> Path:
    """Return the path of a z-map within a level-2 directory.

    ``contrast_number`` is the contrast's line in ``CONTRAST_NAMES``, from 1.
    """
    return Path("GrayordinatesStats", f"cope{contrast_number}.feat", "zstat1.dtseries.nii")


def read_motion(path: Path) -> pd.DataFrame:
    """Read the six motion parameters at ``path``, under fMRIPrep's names, in mm and radians.

    HCP stores rotations in degrees.
    """
    values = read_plain_numbers(path, column_count=6)
    return pd.DataFrame(values * np.repeat([1, math.pi / 180], 3), columns=list(confounds.MOTION))


def read_events(directory: Path) -> pd.DataFrame:
    """Read the events in an EVs ``directory``. An empty file is a condition without events."""
    tables = []
    for condition in CONDITIONS[directory.parent.name.split("_")[1]]:
        timing = read_plain_numbers(path := directory / f"{condition}.txt", column_count=3)
        if not np.isfinite(timing).all() or (timing[:, 1] < 0).any():
            raise DataError(f"{path} needs an onset, a duration and a weight on every line.")
        onsets, durations, _ = timing[timing[:, 2] != 0].T  # FSL's "0 0 0" also means empty.
        tables.append(
            pd.DataFrame({"onset": onsets, "duration": durations, "condition": condition})
        )
    return pd.concat(tables).sort_values("onset", kind="stable", ignore_index=True)
