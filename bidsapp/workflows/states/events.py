"""The true states of a run, from its events file."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsapp.errors import prefix_errors
from bidsapp.io.events import read_events
from bidsapp.states import labels
from bidsapp.states.blocks import check_block_design
from bidsapp.workflows.participant import results
from bidsapp.workflows.participant.records import ProcessedRun


@dataclass(frozen=True)
class EventSource:
    """The events file at ``path``, its ``condition_column``, and the haemodynamic ``lag`` in s."""

    path: Path
    condition_column: str
    lag: float

    def read_blocks(self) -> pd.DataFrame:
        """Return the events. Raises ``DataError`` unless they are sustained and do not overlap."""
        events = read_events(self.path, self.condition_column)
        with prefix_errors(self.path):
            check_block_design(events)
        return events

    def read_states(self, times: np.ndarray) -> np.ndarray:
        """Read the events, and return the true state at each of ``times``, in seconds."""
        return labels.compute_true_states(self.read_blocks(), times, self.lag)


class TrainingRun(NamedTuple):
    """The ``record`` of a training subject's run, and its ``events`` if they are valid."""

    record: ProcessedRun
    events: EventSource | None


class LabelledRun(NamedTuple):
    """The ``record`` of a run that has valid ``events``."""

    record: ProcessedRun
    events: EventSource

    def read_true_states(self) -> np.ndarray:
        """Return the true state of each input volume, including the dummy volumes."""
        return self.events.read_states(results.read_input_times(self.record))
