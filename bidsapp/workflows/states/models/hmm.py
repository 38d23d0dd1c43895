"""``hmm``: the hidden Markov model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bidsapp.settings import Training
from bidsapp.workflows.states.models import StoredStateModel
from bidsapp.workflows.states.models.group_states import GroupStateSpec

if TYPE_CHECKING:
    from bidsapp.states.hmm import HiddenMarkovStates

_EMISSIONS = {
    "activation": "a mean for each state and one spherical covariance, on principal components",
    "volumes": "a mean and a covariance for each state, on principal components",
    "windows": "a mean for each state and one covariance, on tangent-space components",
}


class HiddenMarkovSpec(GroupStateSpec["HiddenMarkovStates"]):
    """Selects its observations as well as its state count."""

    estimator = "bidsapp.states.hmm:HiddenMarkovStates"
    methods_phrase = "a Gaussian hidden Markov model"
    options = ("hmm_observations",)

    def uses_window(self, training: Training) -> bool:
        """Return whether ``training`` allows windows as observations."""
        return training.hmm_observations in ("auto", "windows")

    def describe_training(self, model: StoredStateModel) -> Iterator[str]:
        """Yield the emission model of ``model``, then the phrases of ``StateModelSpec``."""
        if observations := model.summary.get("observations"):
            yield _EMISSIONS[observations]
        yield from super().describe_training(model)

    def _create_base_estimator(self, training: Training) -> HiddenMarkovStates:
        return self.get_estimator_class()(observations=training.hmm_observations)
