"""One specification for each state model: all model-specific workflow and report behaviour.

A specification's module must not import its estimator, as torch and numba are slow to load.
"""

import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from bidsapp.core.fitted import set_options
from bidsapp.engine.graph import StepCall
from bidsapp.io.models import StateModelDetails, StoredModel
from bidsapp.io.output_specs import OutputSpec
from bidsapp.registry import STATE_MODELS
from bidsapp.settings import Resources, Settings, Training
from bidsapp.states.estimator import StateModel
from bidsapp.workflows.participant.outputs import BROADBAND
from bidsapp.workflows.states.records import LabellingRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bidsapp.workflows.states.events import LabelledRun

type StoredStateModel = StoredModel[StateModelDetails]


class MapStepInputs(NamedTuple):
    """What a step can use to map the states of the model in ``directory``."""

    directory: Path
    labellings: Sequence[LabellingRecord]
    """Those of the scored runs, or of all runs if none is scored."""
    parcel_table: Path | None
    resources: Resources


class StateModelSpec[Model: StateModel = StateModel]:
    """Subclass this, set ``estimator`` and ``methods_phrase``, and add a line to the registry.

    ``Model`` is the estimator's class. Give it as a string, so that it is not imported.
    """

    estimator: ClassVar[str]
    """The ``module:class`` of a ``StateModel``."""
    methods_phrase: ClassVar[str]
    """Completes "Brain states were detected with ..."."""
    is_supervised: ClassVar[bool] = False
    """Whether it learns from events. The other models also run on tasks without events."""
    predicts_conditions: ClassVar[bool] = False
    """Whether its states are named conditions, not numbered clusters."""
    selects_state_count: ClassVar[bool] = False
    """Whether it runs without events and without ``--n-states``. It gets a reliability table."""
    smooths_labels: ClassVar[bool] = True
    """Whether labels beside censored volumes are biased, so that tests of dynamics skip them."""
    min_training_families: ClassVar[int] = 1
    """With fewer, it is not trained by default."""
    options: ClassVar[tuple[str, ...]] = ()
    """The fields of ``Training`` that apply to no other model."""
    untrained_baseline_phrase: ClassVar[str | None] = None
    """If set, the estimator's ``copy_untrained()`` is scored as a baseline with this name."""

    def get_estimator_class(self) -> type[Model]:
        """Import and return the estimator's class."""
        estimator_class: type[Model] = pkgutil.resolve_name(self.estimator)
        return estimator_class

    def create_estimator(self, settings: Settings, repetition_time: float) -> Model:
        """Return an unfitted estimator for ``settings``, and ``repetition_time`` in seconds."""
        estimator, training = self._create_base_estimator(settings.training), settings.training
        set_options(
            estimator,
            n_states=training.n_states,
            n_steps=training.training_steps,
            validation_fraction=training.validation_fraction,
            repetition_time=repetition_time,
            seed=settings.random_seed,
        )
        if training.window:
            set_options(estimator, window=training.window)
        return estimator

    def uses_window(self, training: Training) -> bool:
        """Return whether a run must be longer than the window of ``training``."""
        return True

    def get_input_series(self, training: Training) -> OutputSpec:
        """Return the time series that a model trained under ``training`` reads."""
        return BROADBAND

    def bind_map_step(self, inputs: MapStepInputs) -> StepCall | None:
        """Return the step that writes the state maps from ``inputs``, or None if it has no maps."""
        return None

    def bind_replication_step(
        self,
        inputs: MapStepInputs,
        runs: Sequence[LabelledRun],
        families: Mapping[str, str],
        settings: Settings,
    ) -> StepCall | None:
        """Return the step that tests whether the maps of ``inputs`` replicate, or None.

        It trains on halves of the ``families`` of the training ``runs``, under ``settings``.
        """
        return None

    def describe_training(self, model: StoredStateModel) -> Iterator[str]:
        """Yield the phrases of the methods text on how ``model`` was trained."""
        parameters, summary = model.details.parameters, model.summary
        if "window" in parameters and summary.get("observations", "windows") == "windows":
            yield f"windows of {summary.get('window', parameters['window'])} volumes"
        if state_count := summary.get("n_states") or parameters.get("n_states"):
            is_selected = not parameters["n_states"]
            yield f"{state_count} states" + ", chosen by split-half stability" * is_selected

    def list_verdict_notes(self, model: StoredStateModel) -> list[str]:
        """Return the sentences that qualify the verdict on ``model``."""
        return []

    def describe_stability(self, model: StoredStateModel) -> tuple[str, bool] | None:
        """Return a sentence on the split-half stability of ``model``, and whether it replicates.

        Returns None if the stability is not measured.
        """
        return None

    def has_training_plot(self, model: StoredStateModel) -> bool:
        """Return whether ``draw_training`` has anything to draw for ``model``."""
        return False

    def draw_training(self, axes: Axes, model: StoredStateModel) -> None:
        """Draw the training curves of ``model`` on ``axes``."""

    def _create_base_estimator(self, training: Training) -> Model:
        return self.get_estimator_class()()


def get_state_spec(name: str) -> StateModelSpec:
    """Return the specification of the model that ``--state-model`` calls ``name``."""
    spec: StateModelSpec = pkgutil.resolve_name(STATE_MODELS[name])()
    return spec
