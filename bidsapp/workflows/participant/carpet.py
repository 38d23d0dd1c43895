"""The data for a report's carpet plots: a sample of a run before and after cleaning."""

import numpy as np

from bidsapp.core.space import Grayordinates, Space, Voxels
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.io.template import is_mni152_space, load_template
from bidsapp.workflows.participant.outputs import CARPET
from bidsapp.workflows.participant.parcel_series import CleaningPlan, ParcelMeans
from bidsapp.workflows.participant.scan import Scan

_MAX_LOCATIONS = 300


def write_carpet(
    job: DerivativeJob, scan: Scan, means: ParcelMeans, cleanings: dict[str, CleaningPlan]
) -> None:
    """Write a sample of ``scan`` through ``job``, as input and after each of the ``cleanings``.

    Values are in SDs of each location. The file also has the motion, and the coverage of ``means``.
    """
    metadata, covered = scan.metadata, np.flatnonzero(np.isfinite(scan.values[0]))
    positions = np.linspace(0, len(covered) - 1, min(len(covered), _MAX_LOCATIONS))
    columns = covered[positions.round().astype(int)]
    groups = _classify_locations(scan.space, columns, is_mni152_space(metadata.run.space))
    order = np.argsort(groups, kind="stable")
    sample = scan.values[:, columns[order]].astype(float)
    arrays = {"input": _scale_columns(sample)}
    for name, cleaning in cleanings.items():
        if not cleaning.errors:
            arrays[name] = _scale_columns(cleaning.cleaner.clean_all_volumes(sample))
    arrays |= {"groups": groups[order], "times": metadata.times, "kept": metadata.sample_mask}
    arrays |= {"coverage": means.coverage, "parcels": np.array(means.parcels.names)}
    if metadata.displacement is not None:
        arrays["displacement"] = metadata.displacement
    job.write_output(CARPET, arrays)


def _scale_columns(values: np.ndarray) -> np.ndarray:
    return (values / np.nanstd(values, axis=0).clip(1e-12)).astype(np.float16)


def _classify_locations(space: Space, columns: np.ndarray, is_mni: bool) -> np.ndarray:
    """Return the name of the structure or tissue at each of the ``columns`` of ``space``."""
    if isinstance(space, Grayordinates):
        return np.where(space.vertices[columns] >= 0, "Cortex", "Subcortex")
    if isinstance(space, Voxels) and is_mni:
        sampled = space.select_locations(np.isin(np.arange(space.size), columns))
        gray, white, _ = load_template().resample_tissue_maps(sampled)
        tissue_indices = np.argmax([gray, white, 1 - gray - white], 0)
        return np.array(["Grey", "White", "CSF, edge"])[tissue_indices]
    return np.full(len(columns), "Voxels" if isinstance(space, Voxels) else "Parcels")
