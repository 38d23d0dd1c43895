"""The model card: a ``README.md`` that says what a model directory holds, and how to apply it."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.core.serialisation import encode
from bidsapp.core.space import Parcels
from bidsapp.io import files, models
from bidsapp.io.models import StoredModel
from bidsapp.registry import STATE_MODELS
from bidsapp.workflows.cohort.range_checks import load_range

CARD_NAME = "README.md"
RESEARCH_USE_SENTENCE = (
    "statecast is research software, and not a medical device. Its results have not been "
    "validated for diagnosis or for planning treatment."
)
LOSS_MARGIN = 0.005
"""A model whose held-out r is this far below the group mean's has lost to it."""


def has_lost_to_group_mean(model: StoredModel) -> bool:
    """Return whether ``model`` was worse than the group mean in its inner folds."""
    scores = model.summary.get("held_out", {})
    return bool(scores.get("model", 0) < scores.get("group_mean", -np.inf) - LOSS_MARGIN)


def write_card(directory: Path, methods_phrase: str) -> None:
    """Write the card of the model in ``directory``, whose method is ``methods_phrase``.

    Like the model, it depends on the training subjects alone.
    """
    model = models.open_model(directory)
    purpose = "Labels brain states with" if _is_state_model(model) else "Predicts task maps with"
    sections = {
        "Training data": _describe_data(model),
        "Preprocessing": _describe_preprocessing(model),
        "Scores": _describe_scores(model),
        "Limits": _describe_limits(model),
        "Applying it": _describe_commands(model),
    }
    blocks = [f"# statecast model: {model.name}", f"{purpose} {methods_phrase}."]
    for title, paragraphs in sections.items():
        blocks += [f"## {title}", *paragraphs]
    files.write_text(directory / CARD_NAME, "\n\n".join(blocks) + "\n")


def _is_state_model(model: StoredModel) -> bool:
    return model.name in STATE_MODELS


def _describe_data(model: StoredModel) -> Iterator[str]:
    space, counts, details = model.load_space(), model.summary.get("training", {}), model.details
    unit = "parcels" if isinstance(space, Parcels) else type(space).__name__.lower()
    rows = {
        "Subjects": model.summary.get("n_subjects", counts.get("n_subjects", "unknown")),
        "Runs": counts.get("n_runs", "unknown"),
        "Locations": f"{space.size} {unit}",
    }
    if _is_state_model(model):
        rows |= {
            "Task": details.task or "any",
            "Repetition time (s)": details.repetition_time,
            "Condition column": details.condition_column,
            "Haemodynamic lag (s)": details.hemodynamic_lag,
        }
    else:
        rows |= {"Rest tasks": details.rest_tasks or "unknown", "Task maps": len(details.targets)}
    yield _format_table(pd.DataFrame(rows.items(), columns=["Property", "Value"]))


def _describe_preprocessing(model: StoredModel) -> Iterator[str]:
    if model.preprocessing is None:
        yield "Unknown, as the model was saved from Python. Pass the options of its training data."
        return
    items = encode(model.preprocessing).items()
    rows = [(key, value) for key, value in items if value is not None and "digest" not in key]
    yield "`--model` applies these settings to new runs."
    yield _format_table(pd.DataFrame(rows, columns=["Setting", "Value"]))


def _describe_scores(model: StoredModel) -> Iterator[str]:
    if accuracy := model.summary.get("inner_accuracy"):
        yield (
            "In training subjects that it was not fitted to, its accuracy is "
            f"{accuracy['model']:.3f}, and that of the commonest state {accuracy['majority']:.3f}. "
            "They also guided its training, so this is somewhat high. A clock can beat it where "
            "all runs share a schedule."
        )
    if (stability := model.summary.get("stability")) is not None:
        yield (
            f"Models from two halves of the training data agree with an ARI of {stability:.2f}, "
            "where chance is 0. Under 0.5, the states do not replicate."
        )
    if not (scores := model.summary.get("held_out")):
        analysis = "states" if _is_state_model(model) else "activation"
        yield (
            "Nothing in this directory depends on test subjects. Their scores and baselines are in "
            f"the training study's `group.html` and `group/{analysis}_metrics.tsv`. Copy those "
            "with the model, or score it with the `group` command below."
        )
        return
    yield (
        f"In {scores['n_subjects']} training subjects that an inner fold held out, the predicted "
        f"maps correlate with the observed ones at r = {scores['model']:.3f}, and the group mean "
        f"at r = {scores['group_mean']:.3f}."
    )
    if has_lost_to_group_mean(model):
        yield "**This model is worse than the group mean.** It is applied only if you name it."
    (correlations,) = model.read_arrays("held_out.correlations").values()
    table = pd.DataFrame(model.details.targets)[["task", "contrast", "stat"]]
    table = table.rename(columns=str.capitalize)
    table[["Model's r", "Group mean's r"]] = np.strings.mod("%.3f", correlations.T)
    yield _format_table(table)


def _describe_limits(model: StoredModel) -> Iterator[str]:
    yield (
        f"{RESEARCH_USE_SENTENCE} The scores hold for people, scanners and protocols like those of "
        "the training data. A lesion, a tumour or a drug can change the relation that was learnt."
    )
    if np.isnan((limits := load_range(model)).duration):
        yield "The range of the training scans is unknown, so new scans are only checked in part."
        return
    centre, tolerance = limits.log_amplitude_
    low, typical, high = np.exp([centre - tolerance, centre, centre + tolerance])
    rows = [
        ("Usable duration (s)", f"{limits.duration:.0f}", f"{limits.min_duration:.0f} or more"),
        ("Median parcel SD", f"{typical:.3g}", f"{low:.3g} to {high:.3g}"),
    ]
    if (similarity := limits.similarity_)[1] > 0:
        name = "Connectivity, r with the training mean"
        rows.append((name, f"{similarity[0]:.2f}", f"{similarity[1]:.2f} or more"))
    yield "A scan is refused outside these limits, or if its hemispheres appear to be swapped."
    yield _format_table(pd.DataFrame(rows, columns=["Measure", "Training scans", "Accepted"]))


def _describe_commands(model: StoredModel) -> Iterator[str]:
    yield "With the path of this directory as `MODEL_DIR`:"
    yield "```sh\nstatecast BIDS_DIR OUTPUT_DIR participant --model MODEL_DIR\n```"
    if model.preprocessing and not model.preprocessing.has_images:
        yield "For images, add `--atlas` with the atlas of the training series."
    yield f"To score it then on a dataset with {'events' if _is_state_model(model) else 'maps'}:"
    yield "```sh\nstatecast BIDS_DIR OUTPUT_DIR group --model MODEL_DIR\n```"


def _format_table(table: pd.DataFrame) -> str:
    rows = [list(table), *table.itertuples(index=False)]
    lines = [f"| {' | '.join(map(_format_cell, row))} |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * table.shape[1], *lines[1:]])


def _format_cell(value: object) -> str:
    """Escapes Markdown, as names come from users' files."""
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"([\\`*<>\[\]|]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
