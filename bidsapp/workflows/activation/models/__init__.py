"""One specification for each map model: all model-specific workflow and report behaviour."""

import pkgutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from bidsapp.core.space import Space
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.io.datasets.records import Target
from bidsapp.registry import ACTIVATION_MODELS
from bidsapp.settings import Settings

if TYPE_CHECKING:
    from bidsapp.activation.estimator import MapModel
    from bidsapp.activation.features import RestFeatures


class Prediction(NamedTuple):
    """One subject's ``(maps, locations)`` ``maps``, and what the model knows of their error."""

    maps: np.ndarray
    compute_half_widths: Callable[[np.ndarray], np.ndarray] | None = None
    """Returns the 90% interval's ``(locations,)`` half-widths for a contrast's weights."""
    shrinkage: float | None = None
    """The factor by which noisy rest data reduced the deviation from the group mean."""


class MapModelSpec[Model: MapModel = MapModel]:
    """Subclass this, set ``estimator`` and ``methods_phrase``, and add a line to the registry.

    ``Model`` is the estimator's class. Give it as a string, so that it is not imported.
    """

    estimator: ClassVar[str]
    """The ``module:class`` of a ``MapModel``."""
    methods_phrase: ClassVar[str]
    """Completes "The predictions came from ..."."""
    is_reported_first: ClassVar[bool] = False

    def get_estimator_class(self) -> type[Model]:
        """Import and return the estimator's class."""
        estimator_class: type[Model] = pkgutil.resolve_name(self.estimator)
        return estimator_class

    def create_estimator(self, settings: Settings) -> Model:
        """Return an unfitted estimator with the preset and the seed of ``settings``."""
        estimator_class = self.get_estimator_class()
        is_paper = settings.training.activation_preset == "paper"
        estimator = estimator_class.paper() if is_paper else estimator_class()
        estimator.seed = settings.random_seed
        return estimator

    def write_training_outputs(
        self, job: DerivativeJob, estimator: Model, targets: Sequence[Target], space: Space
    ) -> None:
        """Write through ``job`` any maps of the fitted ``estimator``: ``targets`` in ``space``."""

    def count_validation_folds(self, estimator: Model) -> int:
        """Return the most inner folds in which copies of ``estimator`` are fitted, to score it."""
        return 0

    def predict_subject(self, estimator: Model, rest: RestFeatures) -> Prediction:
        """Return what the fitted ``estimator`` predicts from one subject's ``rest`` features."""
        return Prediction(estimator.predict(rest))


def get_map_spec(name: str) -> MapModelSpec:
    """Return the specification of the model that ``--activation-model`` calls ``name``."""
    spec: MapModelSpec = pkgutil.resolve_name(ACTIVATION_MODELS[name])()
    return spec
