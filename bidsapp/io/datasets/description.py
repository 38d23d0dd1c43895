"""Dataset-level metadata: ``dataset_description.json``, and fMRIPrep's methods text."""

import re
from pathlib import Path
from typing import Any

from bidsapp.io.files import read_json, read_text

DESCRIPTION = "dataset_description.json"


def read_description(root: Path) -> dict[str, Any]:
    """Return the ``dataset_description.json`` in ``root``, or an empty dict if there is none."""
    return read_json(root / DESCRIPTION) if (root / DESCRIPTION).is_file() else {}


def read_generator_name(root: Path) -> str:
    """Return the last tool that processed ``root``, which BIDS lists first, or ""."""
    match read_description(root).get("GeneratedBy"):
        case [{"Name": str(name)}, *_]:
            return name
    return ""


def is_statecast_output(root: Path) -> bool:
    """Return whether statecast wrote the dataset at ``root``."""
    return read_generator_name(root) == "statecast"


def has_slice_timing_correction(root: Path) -> bool:
    """Return whether fMRIPrep's methods text in ``root`` reports slice-timing correction."""
    path = root / "logs" / "CITATION.md"
    return path.is_file() and bool(re.search(r"were\s+slice-time\s+corrected", read_text(path)))
