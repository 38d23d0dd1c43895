"""Convert fitted estimators to and from the plain arrays that model directories store."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, ClassVar, Self

import numpy as np


class Fitted:
    """Base class of objects whose fitted state is the array attributes that end in ``_``."""

    stored_keys: ClassVar[Mapping[str, str]] = {}
    """The key in stored files of each attribute whose key is not its name without the ``_``.

    Keys are part of the file format: when you rename an attribute, add its old key here.
    """

    def clear_fitted_state(self) -> None:
        """Delete every attribute that ends in ``_``, including those that ``load_model`` set."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the fitted arrays by their stored keys, each preceded by ``prefix``."""
        return {
            prefix + self.stored_keys.get(name, name[:-1]): value
            for name, value in vars(self).items()
            if name.endswith("_") and isinstance(value, np.ndarray)
        }

    def set_arrays(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        """Restore the fitted attributes from the ``arrays`` whose keys start with ``prefix``."""
        attribute_names = {key: name for name, key in self.stored_keys.items()}
        for prefixed_key, array in arrays.items():
            key = prefixed_key.removeprefix(prefix)
            if prefixed_key.startswith(prefix) and key.isidentifier():
                setattr(self, attribute_names.get(key, f"{key}_"), array)
        return self


def encode_parameters(estimator: Any) -> dict[str, Any]:
    """Return the fields of the dataclass ``estimator``, with NumPy scalars as Python's."""

    def build_mapping(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {
            key: value.item() if isinstance(value, np.generic) else value for key, value in items
        }

    return asdict(estimator, dict_factory=build_mapping)


def set_options(estimator: Any, **options: Any) -> None:
    """Set those ``options`` that are fields of the dataclass ``estimator``, and ignore the rest."""
    for field in fields(estimator):
        if field.name in options:
            setattr(estimator, field.name, options[field.name])
