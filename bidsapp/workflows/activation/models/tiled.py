"""The three models of Cohen et al. (2020), which regress task maps on features in each tile."""

from typing import TYPE_CHECKING

from bidsapp.reports.references import TAVOR
from bidsapp.workflows.activation.models import MapModelSpec

if TYPE_CHECKING:
    from bidsapp.activation.estimator import MapModel
    from bidsapp.activation.regressors.ensemble import Ensemble


class TileGLMSpec(MapModelSpec):
    """The specification of ``glm``."""

    estimator = "bidsapp.activation.regressors.glm:TileGLM"
    methods_phrase = f"a linear model in each spatial tile ({TAVOR})"

    def count_validation_folds(self, estimator: MapModel) -> int:
        """Return all five folds, as ``estimator`` is fast."""
        return 5


class _EnsembleSpec(MapModelSpec["Ensemble"]):
    def count_validation_folds(self, estimator: Ensemble) -> int:
        """Return one fold, or none if ``estimator`` has the paper's model for each map."""
        return 0 if estimator.per_map else 1


class TileNetworkSpec(_EnsembleSpec):
    """The specification of ``nn``."""

    estimator = "bidsapp.activation.regressors.network:TileNetwork"
    methods_phrase = "averaged feed-forward networks in each tile"


class TileForestSpec(_EnsembleSpec):
    """The specification of ``forest``."""

    estimator = "bidsapp.activation.regressors.forest:TileForest"
    methods_phrase = "bagged regression trees in each tile"
