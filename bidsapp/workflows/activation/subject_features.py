"""The group basis, and each subject's features and observed maps in its space."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from bidsapp.activation.basis import MIN_COVERAGE, GroupBasis, compute_common_space
from bidsapp.core.data import Maps
from bidsapp.core.progress import track_progress
from bidsapp.core.space import NOT_FOUND, Parcels, Space, gather_values
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.job_records import JobRecord
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import DataError, prefix_errors
from bidsapp.io import features, files, images, layout, parcel_tables
from bidsapp.io.datasets.records import Target
from bidsapp.io.spaces import space_from_arrays, space_to_arrays
from bidsapp.io.summaries import read_summary
from bidsapp.settings import Settings
from bidsapp.workflows.activation.outputs import ALIGNED_MAPS, BASIS, BASIS_MAPS, FEATURES
from bidsapp.workflows.activation.records import FeaturesMetadata, SubjectFeatures
from bidsapp.workflows.participant import results
from bidsapp.workflows.participant.outputs import REST_SUMMARY
from bidsapp.workflows.participant.records import ProcessedRun

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    """A subject's ``label`` and ``family``, their ``rest`` runs and their observed ``maps``."""

    label: str
    family: str
    rest: Sequence[ProcessedRun]
    maps: Mapping[Target, Path]

    @property
    def summary_paths(self) -> list[Path]:
        """The summary file of each rest run."""
        return [run.get_path(REST_SUMMARY) for run in self.rest]


def fit_basis(
    dataset: OutputDataset,
    subjects: Sequence[Subject],
    parcel_table: Path | None,
    settings: Settings,
    fold: int | None,
) -> Step[None]:
    """Declare in ``dataset`` the group's space and basis, from the rest of training ``subjects``.

    ``parcel_table`` annotates a space of parcels, ``settings`` give the preset and the seed, and
    ``fold`` is None for the final split.
    """
    basis = GroupBasis.paper() if settings.training.activation_preset == "paper" else GroupBasis()
    basis.seed = settings.random_seed
    inputs = [path for subject in subjects for path in subject.summary_paths]
    inputs += filter(None, [parcel_table])
    entities = layout.get_fold_entities(fold) | {"desc": "basis"}
    fold_directory = layout.get_fold_directory(fold)
    job = DerivativeJob(dataset, "fit", entities, asdict(basis), inputs, home=fold_directory)

    def write_basis() -> None:
        space = _compute_group_space(subjects, parcel_table)
        basis.fit(
            results.load_rest_summary(s.rest, space) for s in track_progress("Group PCA", subjects)
        )
        job.write_output(BASIS, basis.to_arrays() | space_to_arrays(space))
        job.write_output(
            BASIS_MAPS, Maps(basis.maps_, space), extension=images.get_extension(space)
        )

    return JobStep(job, write_basis)


def extract_features(
    dataset: OutputDataset,
    basis: JobRecord,
    subject: Subject,
    targets: Sequence[Target],
    with_modes: bool,
    fold: int | None,
) -> Step[FeaturesMetadata]:
    """Declare in ``dataset`` the features and observed ``targets`` of ``subject`` under ``basis``.

    ``with_modes`` adds the principal maps, and ``fold`` is None for the final split. A subject
    whose rest covers under ``MIN_COVERAGE`` of the locations gets metadata, but no outputs.
    """
    job_settings = {"targets": [asdict(target) for target in targets], "with_modes": with_modes}
    # The reports depend on this order; see records.list_observed_map_names.
    inputs = [basis.get_path(BASIS), *subject.summary_paths, *subject.maps.values()]
    entities = {"sub": subject.label, **layout.get_fold_entities(fold)}
    fields = {"home": layout.get_fold_directory(fold), "subject": subject.label}
    job = DerivativeJob(dataset, "features", entities, job_settings, inputs, **fields)

    def write_features() -> FeaturesMetadata:
        group_basis, space = read_basis(basis)
        observed = [read_aligned_map(subject.maps.get(target), space) for target in targets]
        summary = results.load_rest_summary(subject.rest, space)
        if (coverage := group_basis.compute_coverage(summary)) < MIN_COVERAGE:
            logger.warning(
                "sub-%s is left out of rest-to-task prediction: its rest data cover only %.0f%% of "
                "the others' locations. Check its brain mask and its registration.",
                *(subject.label, 100 * coverage),
            )
        else:
            rest_features = group_basis.transform(summary, with_modes)
            job.write_output(FEATURES, features.features_to_arrays(rest_features))
            job.write_output(ALIGNED_MAPS, features.observed_to_arrays(observed))
        return FeaturesMetadata(
            subject=subject.label,
            rest_run_count=len(subject.rest),
            rest_volume_count=int(summary.n_volumes.max()),
            rest_coverage=coverage,
            map_coverage=[float(np.isfinite(values).mean()) for values in observed],
        )

    return JobStep(job, write_features, FeaturesMetadata)


def read_basis(record: JobRecord) -> tuple[GroupBasis, Space]:
    """Return the basis that the job of ``record`` wrote, and its space."""
    arrays = files.read_arrays(record.get_path(BASIS))
    basis_arrays = {key: values for key, values in arrays.items() if not key.startswith("space_")}
    return GroupBasis().set_arrays(basis_arrays), space_from_arrays(arrays)


def has_features_and_map(record: SubjectFeatures) -> bool:
    """Return whether the subject of ``record`` has features and at least one observed map."""
    return bool(record.get_paths(FEATURES)) and any(record.metadata.map_coverage)


def _compute_group_space(subjects: Sequence[Subject], parcel_table: Path | None) -> Space:
    space = read_summary(subjects[0].summary_paths[0], with_maps=False).space
    if isinstance(space, Parcels):
        return parcel_tables.annotate_parcels(space, parcel_table) if parcel_table else space
    grid = space.get_full_space()
    masks = (results.load_rest_summary(s.rest, grid, with_maps=False).covered for s in subjects)
    return compute_common_space(masks, grid)


def read_aligned_map(path: Path | None, space: Space) -> np.ndarray:
    """Return the map at ``path`` on ``space``, or all NaN if ``path`` is None."""
    if path is None:
        return np.full(space.size, np.nan)
    maps = images.read_map(path)
    with prefix_errors(path):
        indices = maps.space.find_indices(space)
        is_covered = np.mean(indices != NOT_FOUND) >= 0.5 or not maps.space.size
        if not is_covered and np.mean(space.find_indices(maps.space) != NOT_FOUND) < 0.5:
            raise DataError(
                "Most of this map lies outside the rest data, so it seems to be in another space. "
                "Register it to the space of the runs, or name its own with a space- entity."
            )
    return gather_values(maps.values[0], indices, np.nan)
