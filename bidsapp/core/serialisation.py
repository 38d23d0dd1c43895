"""Convert dataclasses to and from the mappings that JSON files store.

A field's name is its stored key, unless ``stored_as`` gives another. Keys are a file format.
"""

from collections.abc import Mapping
from dataclasses import MISSING, field, fields, is_dataclass
from typing import Any


def stored_as(key: str, default: Any = MISSING) -> Any:
    """Declare a field whose stored ``key`` is not its name. Files without it give ``default``."""
    return field(default=default, metadata={"key": key})


def stored_if_set() -> Any:
    """Declare a field that defaults to None, and is not stored while it is None."""
    return field(default=None, metadata={"is_optional": True})


def read_from_context(key: str, default: Any = None) -> Any:
    """Declare a field that is never stored: ``decode`` reads ``key`` or uses ``default``."""
    return field(default=default, kw_only=True, metadata={"key": key, "is_context": True})


def encode(instance: Any) -> dict[str, Any]:
    """Return the fields of the dataclass ``instance`` by their stored keys, in field order."""
    pairs = ((spec, getattr(instance, spec.name)) for spec in fields(instance))
    return {
        spec.metadata.get("key", spec.name): encode(value) if is_dataclass(value) else value
        for spec, value in pairs
        if "is_context" not in spec.metadata
        and not (value is None and "is_optional" in spec.metadata)
    }


def decode[T](
    cls: type[T], stored: Mapping[str, Any], context: Mapping[str, Any] | None = None
) -> T:
    """Build the dataclass ``cls`` from ``stored``, and its context fields from ``context``.

    Unknown keys are ignored. Raises ``ValueError`` if a field without a default has no key.
    """
    values = {}
    for spec in fields(cls):  # type: ignore[arg-type]
        source = (context or {}) if "is_context" in spec.metadata else stored
        if (key := spec.metadata.get("key", spec.name)) in source:
            is_nested = isinstance(spec.type, type) and is_dataclass(spec.type)
            values[spec.name] = decode(spec.type, source[key]) if is_nested else source[key]  # type: ignore[arg-type]
        elif spec.default is spec.default_factory is MISSING:
            raise ValueError(f"it lacks {key}")
    return cls(**values)
