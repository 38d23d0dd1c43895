"""``stack``: the group mean plus a blend of residual models."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from bidsapp.core.data import Maps
from bidsapp.core.space import Space
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.io import images
from bidsapp.io.datasets.records import Target
from bidsapp.workflows.activation.models import MapModelSpec, Prediction
from bidsapp.workflows.activation.outputs import ERROR, RELIABILITY

if TYPE_CHECKING:
    from bidsapp.activation.features import RestFeatures
    from bidsapp.activation.stack.model import Stack


class StackSpec(MapModelSpec["Stack"]):
    """Writes its out-of-fold reliability, and an interval beside each prediction."""

    estimator = "bidsapp.activation.stack.model:Stack"
    methods_phrase = (
        "a blend of thirteen residual models around the group mean, weighted in inner folds"
    )
    is_reported_first = True

    def write_training_outputs(
        self, job: DerivativeJob, estimator: Stack, targets: Sequence[Target], space: Space
    ) -> None:
        """Write through ``job`` the R² and RMSE of ``estimator`` for ``targets`` in ``space``."""
        metadata = {
            "Settings": estimator.get_stored_parameters(),
            "HeldOutSubjects": int(estimator.n_held_out_),
        }
        for spec, maps in (RELIABILITY, estimator.reliability_), (ERROR, estimator.error_):
            for target, values in zip(targets, maps, strict=True):
                fields = {"task": target.task, "contrast": target.contrast}
                extension = images.get_extension(space)
                job.write_output(
                    spec, Maps(values[None], space), metadata, extension=extension, **fields
                )

    def predict_subject(self, estimator: Stack, rest: RestFeatures) -> Prediction:
        """Return the maps of the fitted ``estimator`` for ``rest``, with their intervals."""
        maps, half_widths, shrinkage = estimator.predict_interval(rest)
        combine = partial(estimator.interval_.combine_half_widths, half_widths)
        return Prediction(maps, combine, shrinkage)
