"""How far to trust one subject's predicted maps: accuracy, laterality and peaks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.activation.peaks import find_peak_indices
from bidsapp.core.space import Grayordinates, Parcels, Space
from bidsapp.errors import format_list
from bidsapp.reports.section import Section
from bidsapp.workflows.cohort.model_card import LOSS_MARGIN
from bidsapp.workflows.cohort.range_checks import VIOLATIONS_KEY

_PEAKS_PER_MAP = 5
_SCORE_KEYS = ("OutOfFoldCorrelation", "ExpectedCorrelation")


@dataclass(frozen=True)
class PredictedMap:
    """The ``sidecar`` of one model's map of the contrast with ``title``."""

    title: str
    sidecar: Mapping[str, Any]
    is_requested: bool = False
    """Whether it is from ``--contrast``, and not one that the model was trained on."""


def add_model_verdict(section: Section, model: str, maps: Sequence[PredictedMap]) -> None:
    """Add to ``section`` the training set and the accuracy of ``model``, from its ``maps``."""
    sidecar = maps[0].sidecar
    for violation in sidecar.get(VIOLATIONS_KEY, ()):
        text = f"This scan is outside the training range of {model}, so its accuracy is unknown."
        section.add_text(f"{text} {violation}", is_warning=True)
    scores = _collect_scores([item for item in maps if not item.is_requested]).mean()
    lines = [_describe_training(sidecar)]
    sentence, tone = "Its accuracy is not stored: see the training study's group.html.", "open"
    if np.isfinite(gain := scores["Held-out r"] - scores["Group mean's r"]):
        sentence, tone = _summarise_gain(gain)
        baseline = scores["Group mean's r"]
        lines.append(
            f"Held-out accuracy: r = {scores['Held-out r']:.3f} with the observed maps, against "
            f"{baseline:.3f} for the group mean, which needs no scan. It is the mean over the maps "
            f"of {sidecar.get('HeldOutSubjects', 'the')} training subjects that inner folds held "
            "out."
        )
    if np.isfinite(expected := scores["Expected r"]) and VIOLATIONS_KEY not in sidecar:
        lines.append(f"For this amount of rest data, expect r = {expected:.3f}.")
    if not any(m.sidecar.get("Laterality", {}).get("IsDominancePredicted") for m in maps):
        lines.append("Hemispheric dominance is not predicted.")
    name = f"{model}: task maps from rest"
    section.add_block("verdict", name=name, sentence=sentence, tone=tone, lines=lines)


def add_accuracy_table(section: Section, model: str, maps: Sequence[PredictedMap]) -> None:
    """Add to ``section`` the held-out and expected correlations of the ``maps`` of ``model``."""
    if not (table := _collect_scores(maps).dropna(axis=1, how="all")).empty:
        section.add_heading(f"Accuracy of each map: {model}")
        section.add_table(table.reset_index(names="Map"), dict.fromkeys(table, 3))


def add_laterality(section: Section, model: str, maps: Sequence[PredictedMap]) -> None:
    """Add to ``section`` the laterality indices of the ``maps`` of ``model``, and their r."""
    section.add_heading(f"Laterality: {model}")
    entries = {m.title: m.sidecar["Laterality"] for m in maps if "Laterality" in m.sidecar}
    if not entries:
        return section.add_text(
            "Hemispheric dominance is not predicted, as the model does not know its locations' "
            "hemispheres. Train it with a --parcel-table that has them.",
            is_warning=True,
        )
    table = pd.DataFrame.from_dict(entries, orient="index")
    is_predicted = table.pop("IsDominancePredicted")
    if not is_predicted.all():
        scope = "any map" if not is_predicted.any() else format_list(table.index[~is_predicted], 50)
        section.add_text(
            f"Hemispheric dominance is not predicted for {scope}: in held-out subjects, the "
            "predicted index is not shown to follow the observed one closely enough. Do not use it "
            "to lateralise a function.",
            is_warning=True,
        )
    section.add_text(
        "The index is the left minus the right hemisphere's mean, over the sum of the group mean's "
        "magnitudes: positive is left. Its validity is the correlation between predicted and "
        "observed indices over held-out subjects."
    )
    table = table.astype(float).set_axis(["Index", "Group mean's index", "Validity (r)"], axis=1)
    table["Dominance"] = np.where(is_predicted, "predicted", "not predicted")
    section.add_table(table.reset_index(names="Map"))


def build_peak_table(title: str, maps: Mapping[str, np.ndarray], space: Space) -> pd.DataFrame:
    """Return a row for each peak of the first of ``maps``, with the values of all of them.

    ``maps`` are ``(locations,)`` in ``space``, by column name. ``title`` names the contrast.
    """
    indices = find_peak_indices(next(iter(maps.values())), space, _PEAKS_PER_MAP)
    columns = _describe_locations(space, np.array(indices, int))
    values = {name: values[indices] for name, values in maps.items()}
    return pd.DataFrame({"Map": [title] * len(indices), **columns, **values})


def _describe_locations(space: Space, indices: np.ndarray) -> dict[str, Any]:
    if isinstance(space, Grayordinates):  # Its coordinates are not anatomical.
        names = np.strings.replace(space.structures[indices], "CIFTI_STRUCTURE_", "")
        vertices = pd.array(space.vertices[indices], "Int64")
        vertices[vertices < 0] = pd.NA
        return {"Structure": np.strings.lower(names), "Vertex": vertices}
    columns: dict[str, Any] = {}
    if isinstance(space, Parcels):
        columns["Parcel"] = np.array(space.names)[indices]
        columns |= {} if space.networks is None else {"Network": space.networks[indices]}
    if space.hemispheres is not None:
        columns["Hemisphere"] = space.hemispheres[indices]
    if space.coordinates is not None:
        columns |= dict(zip("xyz", space.coordinates[indices].round().astype(int).T, strict=True))
    return columns


def _collect_scores(maps: Sequence[PredictedMap]) -> pd.DataFrame:
    rows = []
    for item in maps:
        held_out, expected = (item.sidecar.get(key, {}) for key in _SCORE_KEYS)
        rows.append([held_out.get("Model"), held_out.get("GroupMean"), expected.get("Model")])
    columns = ["Held-out r", "Group mean's r", "Expected r"]
    return pd.DataFrame(rows, [item.title for item in maps], columns, float)


def _describe_training(sidecar: Mapping[str, Any]) -> str:
    text = f"Trained on {sidecar.get('TrainingSubjects', 'an unknown number of')} subjects"
    if duration := sidecar.get("TrainingDuration"):
        text += f", with a median of {duration / 60:.1f} minutes of rest"
    if duration := sidecar.get("UsableDuration"):
        text += f". This subject has {duration / 60:.1f} usable minutes"
    return f"{text}."


def _summarise_gain(gain: float) -> tuple[str, str]:
    """Return the verdict on a ``gain`` in r over the group mean, and its CSS class."""
    if gain < -LOSS_MARGIN:
        return "Less accurate than the group mean. Prefer the group mean to these maps.", "bad"
    if gain < LOSS_MARGIN:
        return "No more accurate than the group mean: these maps say nothing individual.", "open"
    if gain < 0.05:
        return "Slightly more accurate than the group mean, which these maps mostly show.", "mixed"
    return "More accurate than the group mean.", "good"
