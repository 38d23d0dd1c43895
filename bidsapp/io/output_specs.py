"""The specification of an output type: its file name template and its sidecar's text.

In a template, ``{scan}`` is the directory and entities of a run or subject, ending in its space.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class OutputSpec:
    """An output at the path ``template``. Its sidecar has ``description`` and ``columns``."""

    role: str
    """The output's identifier in job records. It is stored, so it must not change."""
    template: str
    description: str
    columns: Mapping[str, str] = field(default_factory=dict)
