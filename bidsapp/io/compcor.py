"""Selection of the anatomical CompCor components among fMRIPrep's confounds."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path

from bidsapp.errors import DataError
from bidsapp.io.files import read_json

logger = logging.getLogger(__name__)

COMPONENT_COUNT = 5


def select_compcor_columns(path: Path, columns: Iterable[str]) -> tuple[str, ...]:
    """Return the leading combined-mask components among ``columns`` of the confounds at ``path``.

    fMRIPrep 20.2 numbers the CSF components first, then those of white matter, and then these.
    """
    names = [name for name in columns if re.fullmatch(r"a_comp_cor_\d+", name)]
    names.sort(key=lambda name: int(name.rpartition("_")[2]))
    if os.path.lexists(sidecar := path.with_suffix(".json")):
        masks = {name: _get_mask(entry) for name, entry in read_json(sidecar).items()}
        names = [name for name in names if masks.get(name, "combined") == "combined"]
    elif names:
        logger.warning(
            "%s does not exist, so the mask of its a_comp_cor columns is unknown.", sidecar
        )
    if not names:
        raise DataError(
            f"{path} has no a_comp_cor column of the combined mask. Choose other --confounds."
        )
    if len(names) < COMPONENT_COUNT:
        logger.warning("%s has only %d aCompCor components, which are used.", path, len(names))
    return tuple(names[:COMPONENT_COUNT])


def _get_mask(entry: object) -> str:
    return str(entry.get("Mask", "combined")).lower() if isinstance(entry, dict) else ""
