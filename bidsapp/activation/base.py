"""The scikit-learn base class of the group basis and of the rest-to-task models."""

import math
from dataclasses import Field, dataclass, fields
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
from sklearn.base import BaseEstimator

from bidsapp.core.fitted import Fitted
from bidsapp.core.space import Space
from bidsapp.errors import DataError


@dataclass(eq=False, kw_only=True, repr=False)
class Estimator(Fitted, BaseEstimator):
    """An estimator whose parameters are its dataclass fields.

    A parameter must have its annotated type. A number must also be positive, or at least the
    ``minimum`` in its field's metadata.

    ``fit`` sets ``space_``, the space of the training subjects, by which later input is matched.
    It is not among the stored arrays: assign it after ``set_arrays``.
    """

    def check_parameters(self) -> None:
        """Raise a ``DataError`` that names the first invalid parameter and its value."""
        for field in fields(self):
            value = getattr(self, field.name)
            value_type, *optional = get_args(field.type) or [field.type]
            is_valid, requirement = _evaluate_constraint(field, value_type, value)
            if not (is_valid or (optional and value is None)):
                raise DataError(
                    f"{type(self).__name__} has {field.name}={value!r}; expected {requirement}"
                    f"{' or None' if optional else ''}."
                )

    def _get_training_space(self) -> Space | None:
        return getattr(self, "space_", None)


def _evaluate_constraint(field: Field, value_type: Any, value: Any) -> tuple[bool, str]:
    """Return whether ``value`` is valid for ``field``, and a description of the valid values."""
    if value_type is bool:
        return isinstance(value, bool | np.bool_), "True or False"
    if value_type is str:
        return isinstance(value, str), "a string"
    number_type, noun = (Integral, "an integer") if value_type is int else (Real, "a number")
    is_number = type(value) is not bool and isinstance(value, number_type) and math.isfinite(value)
    if (minimum := field.metadata.get("minimum")) is None:
        return is_number and value > 0, f"{noun} > 0"
    return is_number and value >= minimum, f"{noun} >= {minimum}"
