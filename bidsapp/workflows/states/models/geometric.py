"""``geometric``: the geometric-attention network."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from bidsapp.engine.graph import StepCall, bind_step
from bidsapp.io.output_specs import OutputSpec
from bidsapp.reports.references import DAN
from bidsapp.settings import Settings, Training
from bidsapp.workflows.participant.outputs import BROADBAND, TIMESERIES
from bidsapp.workflows.states.attention import average_attention
from bidsapp.workflows.states.attention_replication import score_attention_replication
from bidsapp.workflows.states.events import LabelledRun
from bidsapp.workflows.states.models import MapStepInputs, StoredStateModel
from bidsapp.workflows.states.models.network import NetworkSpec

if TYPE_CHECKING:
    from bidsapp.states.geometric import GeometricStates


class GeometricSpec(NetworkSpec["GeometricStates"]):
    """Has a preset and two ablations, and writes attention maps."""

    estimator = "bidsapp.states.geometric:GeometricStates"
    methods_phrase = f"a geometric-attention network after {DAN}"
    is_supervised = True
    options = ("geometric_preset", "attention", "cnn")
    untrained_baseline_phrase = "the untrained geometric network"

    def get_input_series(self, training: Training) -> OutputSpec:
        """Return the cleaned series if ``training`` has the paper's preset, else the broadband."""
        return TIMESERIES if training.geometric_preset == "paper" else BROADBAND

    def bind_map_step(self, inputs: MapStepInputs) -> StepCall:
        """Return the step that averages the attention maps of the labellings, from ``inputs``."""
        return bind_step(
            average_attention, inputs.labellings, inputs.directory, inputs.parcel_table
        )

    def bind_replication_step(
        self,
        inputs: MapStepInputs,
        runs: Sequence[LabelledRun],
        families: Mapping[str, str],
        settings: Settings,
    ) -> StepCall:
        """Return the step that compares the attention of ``inputs`` between halves of ``families``.

        It trains on the halves of ``runs`` under ``settings``.
        """
        return bind_step(score_attention_replication, inputs, runs, families, settings)

    def describe_training(self, model: StoredStateModel) -> Iterator[str]:
        """Yield the phrases of ``NetworkSpec``, then the preset and ablations of ``model``."""
        yield from super().describe_training(model)
        parameters = model.details.parameters
        is_published = parameters.get("as_published")
        yield "the published settings" if is_published else "modified by statecast"
        ablations = {"attention": "without attention", "cnn": "without convolution"}
        yield from (text for key, text in ablations.items() if not parameters["architecture"][key])

    def _create_base_estimator(self, training: Training) -> GeometricStates:
        estimator = super()._create_base_estimator(training)
        estimator = estimator.paper() if training.geometric_preset == "paper" else estimator
        ablations = {"attention": training.attention, "cnn": training.cnn}
        estimator.architecture = replace(estimator.architecture, **ablations)
        return estimator
