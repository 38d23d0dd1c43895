"""Escaping of table cells that a spreadsheet would execute as formulas."""

import re
from typing import Any

_FORMULA = r"(?:[=@]|[+-].*[(|!])"
_ESCAPED = re.compile(rf"'+{_FORMULA}", re.DOTALL)
_NEEDS_ESCAPE = re.compile(rf"'*{_FORMULA}", re.DOTALL)


def escape_formula(cell: object) -> object:
    """Prefix ``cell`` with an apostrophe if it is text that a spreadsheet would execute."""
    return f"'{cell}" if isinstance(cell, str) and _NEEDS_ESCAPE.match(cell) else cell


def unescape_formula(cell: object) -> Any:
    """Return ``cell`` without the apostrophe that ``escape_formula`` added, if any."""
    return cell[1:] if isinstance(cell, str) and _ESCAPED.match(cell) else cell
