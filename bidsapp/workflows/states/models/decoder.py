"""``decoder``: the supervised decoder of named conditions."""

from bidsapp.engine.graph import StepCall, bind_step
from bidsapp.settings import Training
from bidsapp.workflows.states.maps import write_profiles
from bidsapp.workflows.states.models import MapStepInputs, StateModelSpec, StoredStateModel


class DecoderSpec(StateModelSpec):
    """Cross-validates over families, and writes each state's activation and connectivity."""

    estimator = "bidsapp.states.decoder:StateDecoder"
    methods_phrase = "a supervised decoder of activation and connectivity in a semi-Markov chain"
    is_supervised = predicts_conditions = True
    min_training_families = 2

    def uses_window(self, training: Training) -> bool:
        """Return False for any ``training``: the decoder labels single volumes."""
        return False

    def bind_map_step(self, inputs: MapStepInputs) -> StepCall:
        """Return the step that writes each state's activation and connectivity from ``inputs``."""
        return bind_step(write_profiles, inputs.directory, inputs.resources)

    def list_verdict_notes(self, model: StoredStateModel) -> list[str]:
        """Return a note if ``model`` was no better than chance in its inner folds."""
        note = "It did not beat chance within training, so it predicts the states' frequencies."
        return [note] * (model.summary.get("beats_chance") is False)
