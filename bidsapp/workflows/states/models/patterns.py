"""``caps`` and ``leida``: k-means on single volumes."""

from bidsapp.io.output_specs import OutputSpec
from bidsapp.reports.references import CABRAL, LIU
from bidsapp.settings import Training
from bidsapp.workflows.participant.outputs import TIMESERIES
from bidsapp.workflows.states.models import StoredStateModel
from bidsapp.workflows.states.models.group_states import GroupStateSpec


class _PatternSpec(GroupStateSpec):
    smooths_labels = False

    def uses_window(self, training: Training) -> bool:
        return False


class CoactivationSpec(_PatternSpec):
    """The specification of ``caps``."""

    estimator = "bidsapp.states.patterns:CoactivationStates"
    methods_phrase = f"co-activation patterns after {LIU}, by k-means on unit-length volumes"


class LeidaSpec(_PatternSpec):
    """The specification of ``leida``."""

    estimator = "bidsapp.states.patterns:LeidaStates"
    methods_phrase = f"k-means on the leading eigenvectors of phase coherence after {CABRAL}"

    def get_input_series(self, training: Training) -> OutputSpec:
        """Return the cleaned series for any ``training``, as phases need a narrow band."""
        return TIMESERIES

    def list_verdict_notes(self, model: StoredStateModel) -> list[str]:
        """Return the notes of ``GroupStateSpec``, and one if ``model`` had no band-pass filter."""
        note = "Phases need a narrow band, and statecast applied no band-pass filter."
        is_unfiltered = model.preprocessing is not None and not model.preprocessing.bandpass
        return super().list_verdict_notes(model) + [note] * is_unfiltered
