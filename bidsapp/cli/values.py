"""Parsers for option values, to pass as argparse's ``type``. They raise ``ArgumentTypeError``."""

import math
import re
from argparse import ArgumentTypeError
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def parse_path(text: str) -> Path:
    """Return ``text`` as an absolute path, with ``~`` expanded and symbolic links resolved."""
    return Path(text).expanduser().resolve()


def parse_named_path(text: str) -> Path:
    """Resolve ``text``, but keep the name of a link to a file: an annex's target has another."""
    path = Path(text).expanduser()
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def parse_exclusion(text: str) -> str:
    """Return ``text`` unchanged if it consists of BIDS entities, and else as an absolute path."""
    is_entities = re.match(r"[a-z]+-[^/]+$", text) and not Path(text).is_file()
    return text if is_entities else str(parse_path(text))


def parse_derivatives(text: str) -> Path:
    """Return the directory in ``text``, which is ``DIR`` or, as in fMRIPrep, ``PACKAGE=DIR``."""
    _, separator, directory = text.partition("=")
    return parse_path(directory if separator and not parse_path(text).exists() else text)


@dataclass(frozen=True)
class NumberRange:
    """A parser for a finite ``number_type`` from ``minimum`` to ``maximum``, both inclusive.

    The range is checked before the value is divided by ``divisor``.
    """

    number_type: type[int] | type[float]
    minimum: float
    maximum: float = math.inf
    divisor: int = 1

    def __call__(self, text: str) -> Any:
        """Return the number in ``text``."""
        try:
            value = self.number_type(text)
        except ValueError:
            expected = "an integer" if self.number_type is int else "a number"
            raise ArgumentTypeError(f"'{text}' is not {expected}") from None
        low, high = self.minimum, self.maximum
        if not (math.isfinite(value) and low <= value <= high):
            limit = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:.10g}"
            raise ArgumentTypeError(f"{text} is out of range; it must be {limit}")
        return value if self.divisor == 1 else value / self.divisor


def parse_count_or_auto(text: str, minimum: int) -> int | None:
    """Return None if ``text`` is ``auto``, and else its integer, which is at least ``minimum``."""
    return None if text == "auto" else NumberRange(int, minimum)(text)


def parse_lag(text: str) -> float | None:
    """Return None if ``text`` is ``auto``, and else its number of seconds, from 0 to 30."""
    return None if text == "auto" else NumberRange(float, 0, 30)(text)


def parse_atlas(text: str) -> str:
    """Return ``text`` as an absolute path if it is a NIfTI or CIFTI file name, else unchanged."""
    return str(Path(text).expanduser().absolute()) if text.endswith((".nii", ".nii.gz")) else text


def parse_contrast(text: str) -> tuple[str, str]:
    """Return the name and the expression in ``text``, which is ``NAME=EXPRESSION``."""
    name, _, expression = (part.strip() for part in text.partition("="))
    if not (name and expression):
        raise ArgumentTypeError(f"'{text}' is not NAME=EXPRESSION, as in 'diff=a-b'")
    return name, expression


def parse_shard(text: str) -> tuple[int, int]:
    """Return the 1-based shard index and the shard count in ``text``, which is ``I/N``."""
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise ArgumentTypeError(f"'{text}' is not I/N with I from 1 to N, as in 3/20")
    return int(index), int(count)
