"""The base class of the specifications of models with a torch network."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bidsapp.reports.drawing import BLUE, ORANGE
from bidsapp.states.estimator import StateModel
from bidsapp.states.neural import VALIDATION_INTERVAL
from bidsapp.workflows.states.models import StateModelSpec, StoredStateModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class NetworkSpec[Model: StateModel = StateModel](StateModelSpec[Model]):
    """Reports the training steps and the loss curves."""

    def describe_training(self, model: StoredStateModel) -> Iterator[str]:
        """Yield the phrases of ``StateModelSpec``, then the training steps of ``model``."""
        yield from super().describe_training(model)
        if "step_kept" in model.summary:
            best_step, step_count = model.summary["step_kept"], model.summary["steps_run"]
            early_stop = f", keeping the weights of step {best_step}" * (best_step != step_count)
            yield f"{step_count} training steps{early_stop}"

    def has_training_plot(self, model: StoredStateModel) -> bool:
        """Return whether ``model`` has stored training losses."""
        return len(model.read_arrays("losses").get("losses", ())) > 0

    def draw_training(self, axes: Axes, model: StoredStateModel) -> None:
        """Draw the training and validation losses of ``model`` on ``axes``."""
        curves = model.read_arrays("losses", "validation")
        losses = pd.Series(curves["losses"])
        steps, smoothed = losses.index + 1, losses.rolling(25, 1, center=True).mean()
        axes.plot(steps, losses, color=BLUE, alpha=0.2, linewidth=0.6)
        axes.plot(steps, smoothed, color=BLUE, label="Training")
        if len(validation := curves.get("validation", ())):
            validation_steps = VALIDATION_INTERVAL * (1 + np.arange(len(validation)))
            positions = validation_steps.clip(max=len(steps))
            axes.plot(positions, validation, "o-", color=ORANGE, label="Validation")
        axes.set(xlabel="Step", ylabel="Loss")
