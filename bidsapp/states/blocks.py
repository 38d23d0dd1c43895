"""Conversion of a run's events to blocks: the intervals in which one condition holds."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsapp.errors import DataError

MAX_GAP_S = 2.0
MIN_BLOCK_S = 10.0
ROUNDING_S = 1e-6

_MIN_TRIALS = 3
_MIN_BLOCKED_FRACTION = 0.8
"""The fraction of trials in sequences of three or more. Two shuffled conditions give 0.5."""
_SPACING_TOLERANCE = 0.35


class NoBlocksError(DataError):
    """The events are valid, but give no sequence of sustained states."""


class Block(NamedTuple):
    """An interval of one ``condition``, from ``onset`` to ``end`` in seconds."""

    onset: float
    end: float
    condition: str


def find_named_blocks(events: pd.DataFrame) -> list[Block]:
    """Return the blocks of the ``events`` that have a condition, and ignore the other events.

    ``events`` has ``onset`` and ``duration`` in seconds, and ``condition``.
    """
    return _merge_events(_extend_spaced_trials(_list_events(events[events.condition != ""])))


def find_all_blocks(events: pd.DataFrame) -> list[Block]:
    """Return the blocks of all ``events``, also of condition "", without joining spaced trials."""
    return _merge_events(_list_events(events))


def check_block_design(events: pd.DataFrame) -> None:
    """Raise ``NoBlocksError`` unless ``events`` mostly give one sustained state at a time."""
    blocks = find_named_blocks(events)
    lengths = np.array([block.end - block.onset for block in blocks])
    if lengths[lengths >= MIN_BLOCK_S].sum() <= lengths.sum() / 2:
        raise NoBlocksError(
            f"The design has no sustained blocks: its conditions mostly last under {MIN_BLOCK_S:g} "
            "s. Choose a --condition-column that names blocks, if there is one."
        )
    edges = np.array([(block.onset, block.end) for block in blocks]).ravel()
    order = np.argsort(edges, kind="stable")
    depths, seconds = np.cumsum(np.tile([1, -1], len(blocks))[order])[:-1], np.diff(edges[order])
    if seconds[depths > 1].sum() > 3 * seconds[depths == 1].sum():
        raise NoBlocksError(
            "The conditions overlap most of the time, so few volumes have a single state. Choose a "
            "--condition-column whose levels take turns, if there is one."
        )


def _list_events(events: pd.DataFrame) -> list[Block]:
    ends = events.onset + events.duration
    columns = (column.tolist() for column in (events.onset, ends, events.condition))
    return sorted(map(Block, *columns, strict=True), key=lambda block: block[:2])


def _extend_spaced_trials(events: list[Block]) -> list[Block]:
    """Where blocks are logged as evenly spaced trials, extend each trial by their spacing."""
    is_trial = [event.end - event.onset < MIN_BLOCK_S for event in events]
    intervals = np.array(
        [
            later.onset - earlier.onset
            if earlier.condition == later.condition and is_short
            else np.nan
            for (earlier, later), is_short in zip(pairwise(events), is_trial, strict=False)
        ]
    )
    if not len(candidates := intervals[intervals <= MIN_BLOCK_S]):
        return events
    spacing = float(np.median(candidates))
    is_linked = np.abs(intervals - spacing) <= _SPACING_TOLERANCE * spacing
    sequence_ids = np.r_[0, np.cumsum(~is_linked)]
    in_block = np.bincount(sequence_ids)[sequence_ids] >= _MIN_TRIALS
    gaps = np.array([later.onset - earlier.end for earlier, later in pairwise(events)])
    is_contiguous = (gaps[is_linked] < MAX_GAP_S - ROUNDING_S).all()  # Merging joins these.
    if is_contiguous or in_block.sum() < _MIN_BLOCKED_FRACTION * sum(is_trial):
        return events
    next_onsets = [*(event.onset for event in events[1:]), np.inf]
    trial_ends = np.where(
        [*is_linked, False],
        next_onsets,
        np.minimum(next_onsets, [event.onset + spacing for event in events]),
    )
    return [
        event._replace(end=max(event.end, float(end))) if is_member else event
        for event, end, is_member in zip(events, trial_ends, in_block, strict=True)
    ]


def _merge_events(events: list[Block]) -> list[Block]:
    """Add short gaps to the earlier event, and join consecutive events of one condition."""
    blocks: list[Block] = []
    latest_index = 0  # The index of the block that ends latest so far.
    for event in events:
        if blocks and event.onset - blocks[latest_index].end < MAX_GAP_S - ROUNDING_S:
            is_same = blocks[latest_index].condition == event.condition
            end = max(blocks[latest_index].end, event.end if is_same else event.onset)
            blocks[latest_index] = blocks[latest_index]._replace(end=end)
            if is_same:
                continue
        blocks.append(event)
        if event.end >= blocks[latest_index].end:
            latest_index = len(blocks) - 1
    return blocks
