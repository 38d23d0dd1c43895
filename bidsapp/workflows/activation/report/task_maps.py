"""A subject's observed and predicted task maps, and where they overlap."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.activation.thresholds import compute_upper_gamma_medians
from bidsapp.core.data import Maps
from bidsapp.core.grouping import group_by_key
from bidsapp.engine.job_records import JobRecord, decode_records, filter_by_output, list_paths
from bidsapp.errors import StatecastError
from bidsapp.io import features, files
from bidsapp.io.derivatives import get_sidecar_path
from bidsapp.io.entities import parse_entities
from bidsapp.io.spaces import space_from_arrays
from bidsapp.registry import ACTIVATION_MODELS
from bidsapp.reports import drawing
from bidsapp.reports.section import Section
from bidsapp.reports.views import View
from bidsapp.workflows.activation.models import get_map_spec
from bidsapp.workflows.activation.outputs import (
    ALIGNED_MAPS,
    BASIS,
    DEVIATION_MAP,
    LOWER_MAP,
    PREDICTED_MAP,
    UPPER_MAP,
)
from bidsapp.workflows.activation.records import (
    FeaturesMetadata,
    PredictionMetadata,
    SubjectFeatures,
)
from bidsapp.workflows.activation.report import trust
from bidsapp.workflows.cohort.model_card import RESEARCH_USE_SENTENCE
from bidsapp.workflows.cohort.models import describe_out_of_sample
from bidsapp.workflows.participant.outputs import OBSERVED_MAP, QUALITY
from bidsapp.workflows.participant.records import ProcessMetadata
from bidsapp.workflows.participant.report.viewer import MapViewer

_COMPANIONS = {"deviation": DEVIATION_MAP, "lower": LOWER_MAP, "upper": UPPER_MAP}
_DEVIATION_LABEL, _UNCERTAINTY_LABEL = "Deviation", "Uncertainty (±)"


@dataclass(frozen=True)
class _ContrastFiles:
    """The files of one contrast. ``predicted`` is by model, the one to report first."""

    entities: dict[str, str]
    observed: Path | None
    predicted: Mapping[str, Path]
    companions: Mapping[str, Path]
    """Those of the first model, by their keys in ``_COMPANIONS``."""

    @property
    def first_path(self) -> Path:
        """The observed map, or else the first predicted one."""
        return self.observed or next(iter(self.predicted.values()))

    @cached_property
    def sidecar(self) -> dict[str, Any]:
        """The sidecar of ``first_path``."""
        return files.read_json(get_sidecar_path(self.first_path))

    @property
    def name(self) -> str:
        """The contrast's name, or else its label."""
        return str(self.sidecar.get("Contrast", self.entities["contrast"]))

    @property
    def title(self) -> str:
        """The task and the contrast."""
        return f"{self.entities['task']}: {self.name}"

    def read_prediction(self, model: str) -> trust.PredictedMap:
        """Return the description of the map that ``model`` predicted."""
        sidecar = files.read_json(get_sidecar_path(self.predicted[model]))
        return trust.PredictedMap(self.title, sidecar, "ContrastExpression" in sidecar)


def build_section(section: Section, sources: Sequence[JobRecord]) -> None:
    """Add to ``section`` one subject's maps in ``sources``, and how far to trust predicted ones."""
    predictions = [r.metadata for r in decode_records(sources, PREDICTED_MAP, PredictionMetadata)]
    if predictions:
        section.add_text(RESEARCH_USE_SENTENCE, is_warning=True)
    if models := [prediction.model for prediction in predictions if prediction.is_in_sample]:
        text = f"In-sample, as this subject helped to train: {', '.join(models)}."
        section.add_text(f"{text} The match says nothing about new subjects.", is_warning=True)
    elif predictions:
        section.add_text(describe_out_of_sample([p.is_in_sample for p in predictions]))
    contrasts = _find_contrasts(sources)
    by_model = {
        model: [c.read_prediction(model) for c in contrasts if model in c.predicted]
        for model in _sort_models({model for contrast in contrasts for model in contrast.predicted})
    }
    for model, maps in by_model.items():
        trust.add_model_verdict(section, model, maps)
    if by_model:
        section.add_heading("Maps")
    peaks = _draw_contrasts(section, contrasts, sources)
    for model, maps in list(by_model.items())[:1]:
        section.add_heading(f"Peaks: {model}")
        section.add_table(pd.concat(peaks[model], ignore_index=True))
        trust.add_laterality(section, model, maps)
        trust.add_accuracy_table(section, model, maps)


def add_maps(section: Section, sources: Sequence[JobRecord]) -> None:
    """Add a figure for each contrast to ``section``.

    ``sources`` are the records of a run, of the bases, and of one subject's maps and features.
    """
    _draw_contrasts(section, _find_contrasts(sources), sources)


def _draw_contrasts(
    section: Section, contrasts: Sequence[_ContrastFiles], sources: Sequence[JobRecord]
) -> dict[str, list[pd.DataFrame]]:
    """Return the peaks of each contrast's first model, by model."""
    run, peaks = decode_records(sources, QUALITY, ProcessMetadata)[0], defaultdict(list)
    viewers: dict[str, MapViewer] = {}  # A model of parcels has another space than the images.
    for contrast in contrasts:
        if (suffix := contrast.first_path.suffix) not in viewers:
            viewers[suffix] = MapViewer(run, contrast.first_path)
        viewer = viewers[suffix]
        maps = {name: viewer.read_values(path) for name, path in contrast.predicted.items()}
        companions = {key: viewer.read_values(path) for key, path in contrast.companions.items()}
        observed = _read_observed_map(contrast, sources, viewer)
        _draw_contrast(section, contrast, observed, maps, companions, viewer.view)
        for model, values in list(maps.items())[:1]:
            columns = {"Prediction": values}
            if companions:
                columns["Group mean"] = values - companions["deviation"]
            columns |= {f"90% {k} limit": companions[k] for k in companions if k != "deviation"}
            peaks[model].append(trust.build_peak_table(contrast.title, columns, viewer.space))
    return peaks


def _sort_models(models: Iterable[str]) -> list[str]:
    return sorted(models, key=lambda model: (not get_map_spec(model).is_reported_first, model))


def _find_contrasts(sources: Sequence[JobRecord]) -> list[_ContrastFiles]:
    """Only in the space and atlas of the run. Earlier calls may have written maps in others.

    The predicted maps of ``--contrast`` come first.
    """
    run = decode_records(sources, QUALITY, ProcessMetadata)[0].metadata
    specs = OBSERVED_MAP, PREDICTED_MAP, *_COMPANIONS.values()
    entities = {path: parse_entities(path) for spec in specs for path in list_paths(sources, spec)}
    atlases = run.atlas_suffix.removeprefix("_atlas-") or None, run.preprocessing.atlas
    paths = [p for p in entities if entities[p].get("space") == run.preprocessing.space]
    paths = [path for path in paths if entities[path].get("atlas") in atlases]
    keys, contrasts = ("ses", "task", "contrast", "stat"), []
    groups = group_by_key(paths, lambda path: _get_map_key(entities[path], (*keys, "atlas")))
    for group in groups.values():
        by_desc = {entities[path].get("desc", ""): path for path in group}
        predicted = {
            model: by_desc[model] for model in _sort_models(by_desc.keys() & ACTIVATION_MODELS)
        }
        descs = {key: next(iter(predicted), "") + key.capitalize() for key in _COMPANIONS}
        companions = {key: by_desc[desc] for key, desc in descs.items() if desc in by_desc}
        map_entities = {key: entities[group[0]][key] for key in keys if key in entities[group[0]]}
        if not run.atlas_suffix and "atlas" in entities[group[0]]:
            map_entities["atlas"] = run.preprocessing.atlas
        contrasts.append(_ContrastFiles(map_entities, by_desc.get(""), predicted, companions))
    return sorted(contrasts, key=lambda contrast: "ContrastExpression" not in contrast.sidecar)


def _get_map_key(
    entities: Mapping[str, str], keys: Sequence[str] = ("task", "contrast", "stat")
) -> tuple[str, ...]:
    """Case-insensitive, as HCP names a condition in lower case, and its map in upper case."""
    return tuple(entities.get(key, "").lower() for key in keys)


def _read_observed_map(
    contrast: _ContrastFiles, sources: Sequence[JobRecord], viewer: MapViewer
) -> np.ndarray | None:
    """Return the map that the group level compared with, which can be from the input dataset."""
    records = decode_records(sources, ALIGNED_MAPS, FeaturesMetadata) if contrast.predicted else []
    for record in records:
        if contrast.observed and contrast.observed.name in record.input_names:
            break
        for index, target in enumerate(record.metadata.targets):
            is_same = _get_map_key(target) == _get_map_key(contrast.entities)
            if is_same and record.metadata.map_coverage[index]:
                with suppress(StatecastError):  # The features may be deleted.
                    return viewer.resample_values(_read_aligned_map(record, index, sources))
    return viewer.read_values(contrast.observed) if contrast.observed else None


def _read_aligned_map(record: SubjectFeatures, index: int, sources: Sequence[JobRecord]) -> Maps:
    path = record.root / BASIS.template.format(home=record.metadata.fold_directory)
    digests = {file.digest for basis in filter_by_output(sources, BASIS) for file in basis.outputs}
    if record.cache_key.inputs[0].digest not in digests:
        raise StatecastError("These features are from an earlier basis.")
    space = space_from_arrays(files.read_arrays(path, lambda name: name.startswith("space_")))
    return Maps(features.read_observed_maps(record.get_path(ALIGNED_MAPS), index), space)


def _draw_contrast(
    section: Section,
    contrast: _ContrastFiles,
    observed: np.ndarray | None,
    predicted: Mapping[str, np.ndarray],
    companions: Mapping[str, np.ndarray],
    view: View,
) -> None:
    """Rows: the observed map, the first model with its companions, other models, overlaps."""
    entities = contrast.entities
    models = [(f"Prediction\n({model})", values) for model, values in predicted.items()]
    caption = f"Task {entities['task']}, {contrast.name} ({entities['stat']})."
    groups = [({} if observed is None else {"Observed": observed}) | dict(models[:1])]
    if companions:
        groups[0]["Group mean"] = models[0][1] - companions["deviation"]
        groups.append({_DEVIATION_LABEL: companions["deviation"]})
        caption += (
            f" The deviation is the prediction of {next(iter(predicted))} minus the group mean."
        )
    if "upper" in companions:
        groups.append({_UNCERTAINTY_LABEL: companions["upper"] - models[0][1]})
        caption += " The uncertainty is half the 90% prediction interval. Note the colour scales."
    groups = [*groups, dict(models[1:])] if companions else [groups[0] | dict(models[1:])]
    common = drawing.ColourScale.from_maps([*groups[0].values(), *predicted.values()])
    rows, scales = dict[str, np.ndarray](), dict[str, drawing.ColourScale]()
    for group in filter(None, groups):
        has_own_scale = (label := next(iter(group))) in (_DEVIATION_LABEL, _UNCERTAINTY_LABEL)
        scales[label] = drawing.ColourScale.from_maps(group.values()) if has_own_scale else common
        rows |= {
            name: drawing.render_overlay(view, group[name], scales[label].high) for name in group
        }
    if observed is not None and predicted:
        caption += " The overlap is of the maps above their own Dice thresholds."
        scales[label] = scales[label]._replace(key=drawing.OVERLAP_COLOURS)
        rows |= _render_overlaps(observed, predicted, view)
    drawing.draw_maps(section, "maps", caption, view, rows, scales, **entities)


def _render_overlaps(
    observed: np.ndarray, predicted: Mapping[str, np.ndarray], view: View
) -> dict[str, np.ndarray]:
    pairs = {model: np.array([observed, values]) for model, values in predicted.items()}
    is_finite = {model: np.isfinite(pair).all(axis=0) for model, pair in pairs.items()}
    values = (row for model, pair in pairs.items() for row in pair[:, is_finite[model]])
    thresholds = compute_upper_gamma_medians(values).reshape(-1, 2, 1)
    return {
        f"Overlap: {model}": drawing.render_overlap(view, *((pair > threshold) & is_finite[model]))
        for (model, pair), threshold in zip(pairs.items(), thresholds, strict=True)
    }
