"""The base class of the specifications of models that find group states without events."""

from typing import TYPE_CHECKING

import pandas as pd

from bidsapp.engine.graph import StepCall, bind_step
from bidsapp.reports.drawing import GREY, ORANGE
from bidsapp.states.estimator import StateModel
from bidsapp.states.stability import MIN_STABILITY
from bidsapp.workflows.states.maps import write_group_states
from bidsapp.workflows.states.models import MapStepInputs, StateModelSpec, StoredStateModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class GroupStateSpec[Model: StateModel = StateModel](StateModelSpec[Model]):
    """Selects its state count, and reports the split-half stability of each candidate."""

    selects_state_count = True

    def bind_map_step(self, inputs: MapStepInputs) -> StepCall:
        """Return the step that writes each state's map and network profile from ``inputs``."""
        return bind_step(
            write_group_states, inputs.directory, inputs.parcel_table, inputs.resources
        )

    def describe_stability(self, model: StoredStateModel) -> tuple[str, bool] | None:
        """Return a sentence on the candidate that ``model`` selected, and whether it replicates."""
        keys, summary = ("observations", "n_states"), model.summary
        for candidate in summary.get("tried", []):
            if all(candidate.get(key) == summary.get(key) for key in keys):
                is_stable = candidate["stability"] >= MIN_STABILITY
                agreement = (
                    f"halves of the training data agree on the {summary['n_states']} states of "
                    f"{model.name} with an ARI of {candidate['stability']:.2f}"
                )
                warning = (
                    f"These states do not replicate: two {agreement}, which is under "
                    f"{MIN_STABILITY}. Other subjects may well give other states."
                )
                return (f"Two {agreement}." if is_stable else warning), is_stable
        return None

    def list_verdict_notes(self, model: StoredStateModel) -> list[str]:
        """Return a note on the split-half stability of ``model``."""
        return [stability[0]] if (stability := self.describe_stability(model)) else []

    def has_training_plot(self, model: StoredStateModel) -> bool:
        """Return whether ``model`` compared candidates."""
        return bool(model.summary.get("tried"))

    def draw_training(self, axes: Axes, model: StoredStateModel) -> None:
        """Draw the stability of each candidate of ``model`` on ``axes``."""
        table = pd.DataFrame(
            [{"observations": "Stability"} | row for row in model.summary["tried"]]
        )
        for observations, rows in table.groupby("observations"):
            axes.plot(rows["n_states"], rows["stability"], "o-", label=observations)
        axes.axvline(model.summary["n_states"], color=GREY, linestyle="--", label="Chosen")
        axes.axhline(MIN_STABILITY, color=ORANGE, linestyle=":", linewidth=0.8)
        axes.set(xlabel="States", ylabel="Split-half agreement (ARI)", ylim=(-0.05, 1.05))
        axes.set_xticks(table["n_states"].unique())
