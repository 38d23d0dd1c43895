"""Estimates of the memory and time of the rest-to-task jobs, made before any of them starts."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from bidsapp.activation.basis import count_max_features
from bidsapp.activation.estimator import MapModel
from bidsapp.activation.regressors.ensemble import BATCH_BYTES, Ensemble
from bidsapp.activation.regressors.search import MAX_ROWS, TUNING_FRACTION
from bidsapp.activation.regressors.tiled import Cost, TiledModel
from bidsapp.activation.tiles import compute_default_tile_size
from bidsapp.core.space import Space
from bidsapp.errors import UsageError
from bidsapp.workflows.activation.curves import CurvePoint
from bidsapp.workflows.activation.subject_features import Subject
from bidsapp.workflows.activation.training import MapFit
from bidsapp.workflows.participant import results

logger = logging.getLogger(__name__)

_GB = 2**30
_LIBRARIES_GB = 0.5


@dataclass(frozen=True)
class Workload:
    """The dimensions of the data, from which the costs are estimated."""

    space: Space
    n_features: int
    n_maps: int
    n_subjects: int
    summary_bytes: int
    """The largest total size of one subject's rest summary files."""

    @classmethod
    def from_subjects(cls, subjects: Sequence[Subject], n_maps: int) -> Self:
        """Return the workload of ``subjects`` with ``n_maps`` target maps."""
        summary = results.load_rest_summary(subjects[0].rest, with_maps=False)
        n_features = count_max_features(summary.space, int(summary.n_volumes.max()))
        max_bytes = max(sum(path.stat().st_size for path in s.summary_paths) for s in subjects)
        return cls(summary.space, n_features, n_maps, len(subjects), max_bytes)

    @property
    def features_gb(self) -> float:
        """The peak memory of fitting the basis, or of extracting one subject's features."""
        return self._estimate_gb(2500) + 3 * self.summary_bytes / _GB

    def estimate_training_gb(self, fit: MapFit) -> float:
        """Return the peak memory of training ``fit``."""
        estimator = fit.create_estimator()
        if not isinstance(estimator, TiledModel):
            return self._estimate_gb(40 * self.n_features + 500 * self.n_maps)
        data_bytes = 4 * self.n_subjects * self.space.size * (self.n_features + self.n_maps)
        batch_gb = min(data_bytes, BATCH_BYTES) / _GB if isinstance(estimator, Ensemble) else 0
        return self.estimate_prediction_gb(fit) + batch_gb

    def estimate_prediction_gb(self, fit: MapFit) -> float:
        """Return the peak memory of predicting one subject's maps with ``fit``."""
        model_bytes = self._estimate_cost(fit.create_estimator(), CurvePoint(self.n_subjects)).bytes
        return self._estimate_gb(25 * self.n_features + 160 * self.n_maps) + model_bytes / _GB

    def estimate_scoring_gb(self, held_out_count: int) -> float:
        """Return the peak memory of scoring ``held_out_count`` subjects."""
        return self._estimate_gb(4 * self.n_features + 60 * held_out_count)

    def check_cost(self, fit: MapFit, points: Sequence[CurvePoint], search_count: int) -> None:
        """Log the time and size of ``fit`` if it is slow, or raise if it exceeds ``--mem-gb``.

        ``points`` has the size of each of the model's fits in this call, and ``search_count`` is
        the number of its hyperparameter searches. The error is a ``UsageError``.
        """
        estimator, preset = fit.create_estimator(), fit.settings.training.activation_preset
        if not isinstance(estimator, Ensemble if preset == "fast" else TiledModel):
            return
        costs = [self._estimate_cost(estimator, point) for point in points]
        search_seconds = search_count * self._estimate_search_seconds(estimator)
        duration = _format_duration(sum(cost.seconds for cost in costs) + search_seconds)
        model_bytes = max(cost.bytes for cost in costs)
        message = (
            f"{fit.model} with the {preset} preset will take about {duration} on one core, and "
            f"{_format_size(model_bytes)} for a model."
        )
        resources = fit.settings.resources
        limit = resources.mem_gb * _GB if resources.mem_gb else math.inf
        if model_bytes > limit and resources.stage in (None, "fit"):
            raise UsageError(
                f"{message} Memory must hold it, and there are {_format_size(limit)}. Leave out "
                "--activation-preset paper or this model, select fewer tasks, or raise --mem-gb."
            )
        logger.info("%s", message)

    def _estimate_cost(self, estimator: MapModel, point: CurvePoint) -> Cost:
        if not isinstance(estimator, TiledModel):
            return Cost(0, 0)
        if point.n_averaged and isinstance(estimator, Ensemble):
            estimator = replace(estimator, n_averaged=point.n_averaged)
        tile_size = compute_default_tile_size(self.space, self.n_features)
        n_tiles = max(1, round(self.space.size / tile_size))
        n_rows = point.n_training * self.space.size // n_tiles
        return estimator.estimate_cost(n_tiles, n_rows, self.n_features, self.n_maps)

    def _estimate_search_seconds(self, estimator: MapModel) -> float:
        if not isinstance(estimator, Ensemble):
            return 0
        n_rows = int(min(MAX_ROWS, TUNING_FRACTION * self.n_subjects * self.space.size))
        grid = estimator.get_search_grid(self.n_features)
        candidates = (replace(estimator, **{name: value}) for name in grid for value in grid[name])
        costs = (c.estimate_cost(1, n_rows, self.n_features, self.n_maps) for c in candidates)
        return sum(cost.seconds for cost in costs)

    def _estimate_gb(self, bytes_per_location: float) -> float:
        return _LIBRARIES_GB + bytes_per_location * self.space.size / _GB


def _format_duration(seconds: float) -> str:
    for unit, unit_seconds in {"days": 86_400, "hours": 3600, "minutes": 60}.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def _format_size(n_bytes: float) -> str:
    return f"{n_bytes / _GB:.1f} GB" if n_bytes >= _GB else f"{max(n_bytes / 2**20, 1):.0f} MB"
