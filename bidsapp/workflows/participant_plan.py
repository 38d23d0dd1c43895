"""Planning a participant-level call: validate its options, and select its runs and models."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from bidsapp.core.data import Parcellation
from bidsapp.core.grouping import group_by_key
from bidsapp.core.space import Grayordinates, Parcels
from bidsapp.derivative_jobs import create_graph
from bidsapp.engine.graph import Graph
from bidsapp.errors import StatecastError, UsageError, format_list
from bidsapp.io import atlases, derivatives, images, parcel_tables
from bidsapp.io.datasets.discovery import InputFileSet
from bidsapp.io.datasets.records import Dataset, Run
from bidsapp.io.entities import parse_entities
from bidsapp.io.models import StoredModel
from bidsapp.io.preprocessing_record import PreprocessingRecord
from bidsapp.io.template import TEMPLATE_SPACE, is_mni152_space
from bidsapp.settings import Settings
from bidsapp.workflows import stored_models
from bidsapp.workflows.option_checks import check_contrasts, check_options
from bidsapp.workflows.participant import shared_files
from bidsapp.workflows.participant.edited_labels import match_label_tables
from bidsapp.workflows.participant.graph import build_participant_graph
from bidsapp.workflows.participant.preprocessing import build_preprocessing_record
from bidsapp.workflows.participant.records import FIELD_MAP_NOTE
from bidsapp.workflows.participant.run_metadata import needs_ica

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ParticipantPlan:
    """The selected runs in ``dataset``, their ``settings``, and the stored ``models`` to apply."""

    dataset: Dataset
    settings: Settings
    """Includes the preprocessing settings that were adopted from ``models``."""
    models: list[StoredModel]

    @cached_property
    def atlas(self) -> Parcellation | str:
        """The atlas for the runs' type of space, or only its name for time series."""
        run, settings = self.dataset.runs[0], self.settings
        if run.atlas:
            return run.atlas
        read_space = partial(images.read_space, space_type=Grayordinates)
        space = self._read_first_valid_run(read_space) if run.is_cifti else None
        return atlases.load_atlas(settings.preprocessing.atlas, settings.parcel_table, space)

    @cached_property
    def preprocessing(self) -> PreprocessingRecord:
        """The record of how this call preprocesses its runs."""
        options = self.settings.preprocessing
        return build_preprocessing_record(options, self.dataset.runs[0], self.atlas)

    def read_annotated_parcels(self) -> Parcels | None:
        """Return the parcels of time-series input, annotated by ``--parcel-table``, if given."""
        if self.dataset.runs[0].is_image or self.settings.parcel_table is None:
            return None
        parcels = self._read_first_valid_run(images.read_parcels)[1]
        return parcel_tables.annotate_parcels(parcels, self.settings.parcel_table)

    def _read_first_valid_run[Result](self, read: Callable[[Path], Result]) -> Result:
        """Skips damaged runs, which their own jobs report. Raises only if all are damaged."""
        for run in self.dataset.runs:
            with suppress(StatecastError):
                return read(run.data)
        return read(self.dataset.runs[0].data)


def plan_participants(settings: Settings) -> ParticipantPlan:
    """Find the runs and models that ``settings`` select, and validate the options against them.

    Writes nothing.
    """
    input_files = InputFileSet(settings)
    check_options(settings, input_files.has_images)
    models, settings = stored_models.adopt_models(input_files, settings)
    _check_raw_options(input_files, settings, models)
    variant = settings.selection.space, settings.preprocessing.atlas
    dataset = input_files.build_dataset(*variant, shard=settings.resources.shard)
    if not dataset.runs:
        logger.info("There are fewer subjects than shards, and none is left for this one.")
        return ParticipantPlan(dataset, settings, models)
    _check_space(dataset, settings)
    models = stored_models.select_by_timing(models, dataset, settings)
    if settings.design.contrast and not models:
        check_contrasts(input_files.build_dataset(*variant, with_maps=True), settings)
    derivatives.check_output_directory(settings.output_dir)
    _log_dataset(dataset)
    tasks = {parse_entities(Path(name)).get("task") for name in dataset.scan_names}
    if unknown := sorted(set(settings.design.rest_task) - tasks):
        logger.warning("--rest-task names %s, which no selected subject has.", format_list(unknown))
    tables = match_label_tables(settings.aroma_labels, dataset.runs)
    runs = tuple(replace(run, labels=tables.get(run.name)) for run in dataset.runs)
    if unused := [r.labels for r in runs if r.labels and not needs_ica(r, settings.preprocessing)]:
        logger.warning("Their runs get no ICA, so these are not used: %s.", format_list(unused, 3))
    return ParticipantPlan(replace(dataset, runs=runs), settings, models)


def _check_raw_options(inputs: InputFileSet, settings: Settings, models: list[StoredModel]) -> None:
    if settings.write_preprocessed and not inputs.is_raw:
        raise UsageError(
            f"--write-preprocessed cannot apply: {inputs.root} is preprocessed already. Leave it "
            "out."
        )
    if inputs.is_raw and (space := settings.selection.space) not in (None, TEMPLATE_SPACE):
        origin = "The --model" if any(model.preprocessing for model in models) else "--space"
        raise UsageError(
            f"{origin} needs runs in {space}, but {inputs.root} is raw, and is preprocessed into "
            f"{TEMPLATE_SPACE}. For another space, run fMRIPrep first."
        )


def _check_space(dataset: Dataset, settings: Settings) -> None:
    """The built-in and named atlases and the derived masks exist in MNI space and fsLR only."""
    run, options = dataset.runs[0], settings.preprocessing
    if not run.is_image:
        return
    atlases.check_atlas_exists(options.atlas)
    if not atlases.supports_run_format(options.atlas, run.data):
        raise UsageError(
            f"The atlas {options.atlas} does not fit {run.data}: volumes need a NIfTI atlas, and "
            "CIFTI a .dlabel.nii. Choose another --atlas or --space."
        )
    _check_atlas_space(run, options.atlas)
    if run.is_cifti or is_mni152_space(run.space):
        return
    hints = [] if atlases.is_atlas_file(options.atlas) else ["an --atlas file in that space"]
    if needs_ica(run, options) and options.aroma_masks is None:
        hints.append("either --aroma-masks in that space or --denoising-method none")
    if hints:
        raise UsageError(
            f"{run.data} is not in an MNI152 space. Rerun fMRIPrep with --level full "
            f"--output-spaces MNI152NLin2009cAsym, or pass {', and '.join(hints)}."
        )
    if run.is_native and len(dataset.subjects) > 1:
        logger.warning("One atlas serves several subjects' own spaces. Check that it fits each.")


def _check_atlas_space(run: Run, atlas: str | None) -> None:
    declared, template = atlases.get_declared_space(atlas), str(run.space).partition("_")[0]
    if run.is_cifti or run.is_native or declared in (None, run.space, template):
        return
    message = f"The atlas {atlas} is in {declared}, and the runs are in {run.space}"
    hint = "Choose a --space or an --atlas so that both are in one."
    if not (is_mni152_space(declared) and is_mni152_space(run.space)):
        raise UsageError(f"{message}. {hint}")
    logger.warning("%s, which differs by a few mm. It is used unwarped. %s", message, hint)


def _log_dataset(dataset: Dataset) -> None:
    first = dataset.runs[0]
    space = " ".join(filter(None, (first.space, first.registration))) or "no named space"
    counts = f"{len(dataset.runs)} runs of {len(dataset.subjects)} subjects"
    logger.info("Found %s in %s (%s)", counts, dataset.root, space)
    _log_raw_runs(dataset)
    for tool, runs in group_by_key(dataset.runs, lambda run: run.denoised_by).items():
        if tool:
            logger.info("%d runs are already denoised (%s), and get no ICA.", len(runs), tool)
    denoised_tasks = {run.task for run in dataset.runs if run.denoised_by}
    if names := [r.name for r in dataset.runs if r.task in denoised_tasks and not r.denoised_by]:
        logger.warning(
            "Unlike other runs of their task, these are not denoised yet: %s. To treat all alike, "
            'pass a --bids-filter-file with {"bold": {"desc": "preproc"}}.',
            format_list(names),
        )


def _log_raw_runs(dataset: Dataset) -> None:
    if not (runs := [(run, run.raw_files) for run in dataset.runs if run.raw_files]):
        return
    logger.info("The runs are raw, and are preprocessed without distortion correction.")
    if subjects := [f"sub-{run.subject}" for run, files in runs if not files.t1w]:
        logger.warning(
            "%s: there is no T1w, so the BOLD reference is registered to the template directly, "
            "which is less accurate.",
            format_list(subjects),
        )
    if subjects := [f"sub-{run.subject}" for run, files in runs if files.has_field_maps]:
        logger.warning("%s: %s", format_list(subjects), FIELD_MAP_NOTE)


def publish_shared_files(plan: ParticipantPlan) -> None:
    """Write the dataset description, atlas and masks of ``plan``. Every shard writes the same."""
    if not plan.dataset.runs:
        return
    atlas, parcels, output_dir = plan.atlas, plan.read_annotated_parcels(), plan.settings.output_dir
    derivatives.write_description(output_dir, plan.dataset)
    if plan.preprocessing.aroma_masks and (masks := plan.settings.preprocessing.aroma_masks):
        shared_files.publish_aroma_masks(output_dir, masks, plan.preprocessing.aroma_masks)
    if not isinstance(atlas, str):
        shared_files.publish_atlas(output_dir, atlas)
    elif parcels is not None:
        shared_files.publish_parcels(output_dir, atlas, parcels)


def build_graph(plan: ParticipantPlan) -> Graph:
    """Return the participant level's graph for ``plan``, with the jobs that apply its models."""
    if not plan.dataset.runs:
        return create_graph("participant", plan.settings, {})
    graph, run_jobs = build_participant_graph(plan.dataset, plan.settings, plan.preprocessing)
    for model in plan.models:
        stored_models.add_model(graph, model, plan.dataset, run_jobs, plan.settings)
    return graph
