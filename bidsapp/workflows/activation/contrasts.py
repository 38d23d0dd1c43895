"""``--contrast`` on predicted maps: weighted sums of a model's effect maps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bidsapp.core.grouping import group_by_key
from bidsapp.errors import UsageError, format_list
from bidsapp.glm.contrasts import parse_contrast
from bidsapp.io.datasets.records import Target
from bidsapp.io.entities import to_label

type Contrasts = Sequence[tuple[str, str]]
"""Pairs of name and expression."""


class WeightedTarget(NamedTuple):
    """A ``target`` that is the sum of a model's maps with ``(maps,)`` ``weights``."""

    target: Target
    weights: np.ndarray
    expression: str | None = None
    """None for a map that the model was trained on."""


def list_weighted_targets(targets: Sequence[Target], contrasts: Contrasts) -> list[WeightedTarget]:
    """Return a model's ``targets``, then ``contrasts`` in each task that has their conditions.

    Raises ``UsageError`` if a contrast has no such task, is not of effect maps, or repeats a name.
    """
    weighted = list(map(WeightedTarget, targets, np.eye(len(targets)), strict=True))
    for name, expression in contrasts:
        if not (matches := list(_resolve_contrast(targets, name, expression))):
            available = format_list((f"{t.task}/{t.name or t.contrast}" for t in targets), 100)
            raise UsageError(
                f"--contrast {name} cannot apply: no task of the model has all of its conditions. "
                f"The model predicts {available}."
            )
        weighted += matches
    labels = group_by_key(weighted, lambda item: (item.target.task, item.target.contrast.lower()))
    if repeated := [
        items[-1].target.name for items in labels.values() if items[-1].expression and items[1:]
    ]:
        raise UsageError(f"--contrast {format_list(repeated)} has another map's name. Rename it.")
    return weighted


def _resolve_contrast(
    targets: Sequence[Target], name: str, expression: str
) -> Iterator[WeightedTarget]:
    terms = parse_contrast(expression)
    for task, indices in group_by_key(range(len(targets)), lambda i: targets[i].task).items():
        by_label, weights = {targets[i].contrast: i for i in indices}, np.zeros(len(targets))
        if not set(map(to_label, terms)) <= by_label.keys():
            continue
        for condition, weight in terms.items():
            weights[by_label[to_label(condition)]] += weight
        if stats := {targets[i].stat for i in indices if weights[i]} - {"effect"}:
            raise UsageError(
                f"--contrast {name} cannot apply: the model predicts {format_list(sorted(stats))} "
                "maps, and only effect maps can be added. Train a model on that contrast."
            )
        if weights.any():
            yield WeightedTarget(Target(task, to_label(name), "effect", name), weights, expression)
