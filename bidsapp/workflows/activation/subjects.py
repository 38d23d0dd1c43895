"""Selection of the subjects and the observed maps for rest-to-task prediction."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bidsapp.activation.estimator import MIN_SUBJECTS
from bidsapp.core.grouping import group_by_key
from bidsapp.core.split import Split
from bidsapp.engine.job_records import JobRecord, list_paths, read_job_record
from bidsapp.errors import DataError, MissingInputError, format_list
from bidsapp.io import layout
from bidsapp.io.datasets.records import Run, StatMap, Target, group_by_subject_and_task
from bidsapp.io.datasets.variants import matches_run_space
from bidsapp.io.derivatives import get_sidecar_path
from bidsapp.io.entities import format_entities, get_acquisition, parse_entities
from bidsapp.io.files import read_json
from bidsapp.workflows.activation.subject_features import Subject
from bidsapp.workflows.cohort.selection import Cohort
from bidsapp.workflows.cohort.tables import Exclusion
from bidsapp.workflows.participant import observed_maps
from bidsapp.workflows.participant.outputs import ESTIMATES, OBSERVED_MAP, REST_SUMMARY
from bidsapp.workflows.participant.versions import check_same_version

logger = logging.getLogger(__name__)

_PREFERRED_STATS = ("z", "t", "effect")


class SubjectFinder:
    """Finds the rest runs and the observed maps of ``cohort`` once, for all splits.

    ``families`` maps subjects to families, and ``output_dir`` has the participant level's z-maps.
    Raises ``DataError`` if no run is rest, or if the runs are in native space.
    """

    def __init__(self, cohort: Cohort, families: Mapping[str, str], output_dir: Path) -> None:
        runs = [r for r in cohort.dataset.runs if cohort.get_record(r).get_paths(REST_SUMMARY)]
        if not runs:
            raise DataError(
                "No run is rest. Name the task with --rest-task at the participant level."
            )
        if runs[0].is_native:
            raise DataError(
                "The runs are in each subject's own space, where voxels do not correspond. "
                "Run both levels in a template's --space."
            )
        records = map(cohort.get_record, runs)
        self._rest_runs = group_by_key(records, lambda run: run.metadata.entities["sub"])
        self._families, self._input_maps = families, _find_input_maps(cohort)
        self._computed_maps = list(_find_computed_maps(cohort, output_dir))

    def find_training_targets(self, split: Split) -> tuple[list[Subject], list[Target]]:
        """Return the subjects that have rest data, and the target maps of ``split``.

        Only its training subjects determine the targets: for each task, the input dataset's maps in
        the preferred statistic, else our z-maps. Raises ``DataError`` if fewer than
        ``MIN_SUBJECTS`` can be trained on.
        """
        training = set(split.train) & set(self._rest_runs)
        supplied = (m.target for m in self._input_maps if m.entities["sub"] in training)
        by_task = group_by_key(supplied, lambda target: target.task)
        stats = {
            task: min((t.stat for t in by_task[task]), key=_rank_statistic) for task in by_task
        }
        maps = [m for m in self._input_maps if stats.get(m.target.task) == m.target.stat]
        maps += [m for m in self._computed_maps if m.target.task not in stats]
        targets = sorted({m.target for m in maps if m.entities["sub"] in training})
        subjects = self._list_subjects([m for m in maps if m.target in targets])
        if (count := sum(s.label in training and bool(s.maps) for s in subjects)) < MIN_SUBJECTS:
            raise DataError(
                f"{count} training subjects have both rest and task maps in the same space, "
                f"and {MIN_SUBJECTS} are needed. Add subjects, events, or *_statmap files."
            )
        return subjects, targets

    def find_subjects(self, targets: Sequence[Target]) -> list[Subject]:
        """Return the subjects that have rest data, with their maps of a model's ``targets``."""
        maps = [m for m in self._input_maps if m.target in targets]
        remaining = set(targets) - {m.target for m in maps}
        return self._list_subjects(maps + [m for m in self._computed_maps if m.target in remaining])

    def _list_subjects(self, maps: Sequence[StatMap]) -> list[Subject]:
        by_subject = group_by_key(maps, lambda statmap: statmap.entities["sub"])
        paths = {
            label: _select_map_versions(by_subject.get(label, [])) for label in self._rest_runs
        }
        return [
            Subject(label, self._families.get(label, label), runs, paths[label])
            for label, runs in self._rest_runs.items()
        ]


def log_missing_data(
    cohort: Cohort, subjects: Sequence[Subject], targets: Sequence[Target]
) -> None:
    """Warn of members of ``cohort`` absent from ``subjects``, and of missing ``targets``."""
    if labels := sorted(set(cohort.dataset.subjects) - {subject.label for subject in subjects}):
        logger.warning("Subjects without rest get no predicted maps: %s.", format_list(labels))
    if labels := [subject.label for subject in subjects if len(subject.maps) < len(targets)]:
        logger.warning("Subjects who lack some of the observed maps: %s.", format_list(labels))


def list_exclusions(
    cohort: Cohort, subjects: Sequence[Subject], targets: Sequence[Target]
) -> list[Exclusion]:
    """Return the runs and subjects of ``cohort`` that the analysis excludes.

    These are runs that failed to give a rest summary or contrast estimates, subjects that are not
    among ``subjects``, and each task of ``targets`` for which a subject has no map.
    """
    rows = []
    for run in cohort.dataset.runs:
        record = cohort.get_record(run)
        if record.output_errors and not any(map(record.get_paths, (REST_SUMMARY, ESTIMATES))):
            rows.append(Exclusion.for_run(run, record.output_errors[-1], "activation"))
    maps = {subject.label: subject.maps for subject in subjects}
    for label in cohort.dataset.subjects:
        if label not in maps:
            rows.append(Exclusion.for_subject(label, "No usable rest run.", "activation"))
            continue
        reason = "No usable observed map: its maps are predicted, but not trained on or scored."
        tasks = {target.task for target in targets} - {target.task for target in maps[label]}
        rows += [Exclusion(f"sub-{label}", t, None, "activation", reason) for t in sorted(tasks)]
    return rows


def _find_input_maps(cohort: Cohort) -> list[StatMap]:
    """Return the input dataset's maps in the space of the runs, and warn of the others."""
    dataset = cohort.dataset
    input_maps = [m for m in dataset.statmaps if matches_run_space(m, dataset.runs[0])]
    map_keys = {(m.entities["sub"], m.target) for m in input_maps}
    ignored_maps = [m for m in dataset.statmaps if (m.entities["sub"], m.target) not in map_keys]
    if ignored_maps:
        paths = format_list([m.path.relative_to(dataset.root) for m in ignored_maps], 3)
        logger.warning("Not in the space or atlas of the runs, so not used: %s.", paths)
    return input_maps


def _find_computed_maps(cohort: Cohort, output_dir: Path) -> Iterator[StatMap]:
    """Yield the participant level's z-maps. Raises if runs define a contrast differently."""
    contrast_weights: dict[tuple[str, str], object] = {}
    groups = [
        (runs, _read_pooled_record(cohort, entities, runs, output_dir))
        for entities, runs in group_by_subject_and_task(cohort.list_task_runs())
    ]
    check_same_version(observed_maps.STEP, (record for _, record in groups if record))
    for runs, record in groups:
        for run in runs:
            for name, weights in cohort.get_record(run).metadata.contrasts.items():
                if contrast_weights.setdefault((run.task, name), weights) != weights:
                    raise DataError(
                        f"The contrast {name} of {run.name} is defined otherwise than in earlier "
                        "runs. Run `participant` again with the same --contrast for all."
                    )
        for path in record.get_paths(OBSERVED_MAP) if record else ():
            yield StatMap(parse_entities(path), path, read_json(get_sidecar_path(path))["Contrast"])


def _read_pooled_record(
    cohort: Cohort, entities: dict[str, str], runs: Sequence[Run], output_dir: Path
) -> JobRecord | None:
    """Return the record of the z-maps of ``runs``, or None if they also pool an excluded run."""
    estimates = list_paths(map(cohort.get_record, runs), ESTIMATES)
    record = read_job_record(output_dir, layout.get_record_path(observed_maps.STEP, entities))
    if record and record.has_all_outputs() and record.has_inputs(estimates):
        if not (extra_names := set(record.input_names) - {path.name for path in estimates}):
            return record
        extra_runs = (get_acquisition(parse_entities(Path(name))) for name in extra_names)
        if set(map(format_entities, extra_runs)) <= {row.run for row in cohort.exclusions}:
            logger.warning(
                "The z-maps of %s pool an excluded run, and are not used. Run `participant` with "
                "the same --exclude to pool the others.",
                format_entities(entities),
            )
            return None
    raise MissingInputError(
        f"The z-maps of {format_entities(entities)} are missing, or pool other runs than those "
        "selected. Run `participant` again with this selection."
    )


def _select_map_versions(maps: Sequence[StatMap]) -> dict[Target, Path]:
    """Return for each target the map with the fewest entities, which pools runs or sessions."""
    selected_paths = {}
    for target, versions in group_by_key(maps, lambda statmap: statmap.target).items():
        entity_count = min(len(statmap.entities) for statmap in versions)
        paths = [statmap.path for statmap in versions if len(statmap.entities) == entity_count]
        if len(paths) > 1:
            raise DataError(
                f"{format_list(paths)} are versions of one map. Choose with --session-id, or keep "
                "one."
            )
        selected_paths[target] = paths[0]
    return selected_paths


def _rank_statistic(stat: str) -> tuple[int, str]:
    """Return a sort key: the ``_PREFERRED_STATS`` in order, then the others alphabetically."""
    return (*_PREFERRED_STATS, stat).index(stat), stat
