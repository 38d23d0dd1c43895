"""The core of the table readers: from a file to normalised rows, and from rows to numbers.

A row is one string of tab-separated cells, so that a numeric table is never split in Python.
"""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import DataError, format_list
from bidsapp.io.files import MAX_TEXT_BYTES, read_text, translate_read_errors
from bidsapp.io.formulas import unescape_formula

_MISSING_NUMBERS = frozenset({"", "n/a", "N/A", "NA", "NaN", "nan"})
"""The spellings of a missing number. In text, only ``n/a`` and an empty cell are missing."""

_SPACES = str.maketrans(dict.fromkeys("\u00a0\u2007\u202f", " ") | {"\u200b": None})
_ESCAPED_TAB = "\x1f"
"""Stands for a tab inside a cell."""
_NUMBER_OPTIONS = {
    **{"lineterminator": "\t", "sep": "\x1e", "quoting": csv.QUOTE_NONE, "skip_blank_lines": False},
    **{"header": None, "dtype": float, "na_values": _MISSING_NUMBERS, "keep_default_na": False},
}
"""Read all cells as one column, since pandas has a fixed cost per column."""


def read_rows(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> tuple[list[str], dict[int, str]]:
    """Return the column names of the TSV or CSV file ``path``, and its rows by line number.

    Cells are unquoted, trimmed and unescaped. Blank lines and empty margins are dropped. Raises
    ``DataError`` if the table is malformed or larger than ``max_bytes``.
    """
    with translate_read_errors(path, csv.Error):
        rows = dict(enumerate(_split_rows(read_text(path, max_bytes), path), 1))
    if not (filled_lines := [line for line, row in rows.items() if row.strip("\t")]):
        raise DataError(f"{path} is empty. Restore its content.")
    first, last = filled_lines[0], filled_lines[-1]
    header = split_cells(rows[first].rstrip("\t"))
    _check_header(header, path)
    body = {line: row for line, row in rows.items() if row and first < line <= last}
    for line, row in body.items():
        if (extra_count := row.count("\t") + 1 - len(header)) > 0:
            if not row.endswith("\t" * extra_count):
                raise DataError(
                    f"{path}, line {line}: more values than the {len(header)} column names on line "
                    f"{first}. The first line must name every column."
                )
            body[line] = row[:-extra_count]
    return header, body


def split_cells(row: str) -> list[str]:
    """Return the cells of a ``row`` from ``read_rows``."""
    return [cell.replace(_ESCAPED_TAB, "\t") for cell in row.split("\t")]


def parse_numbers(
    header: Sequence[str], rows: Mapping[int, str], path: Path, skip_text_columns: bool = False
) -> pd.DataFrame:
    """Convert ``rows`` of the file ``path`` to a float64 table with the columns ``header``.

    Missing values become NaN. ``skip_text_columns`` drops the columns that hold only words. Raises
    ``DataError`` at a short row or any other non-numeric cell.
    """
    for line, row in rows.items():
        if (cell_count := row.count("\t") + 1) < len(header):
            raise DataError(
                f"{path}, line {line}: {cell_count} values under {len(header)} columns. The file "
                "may be truncated, or use another separator; restore it."
            )
    with suppress(ValueError):  # pandas names no line, and rejects some forms that float() reads.
        # The leading 0 keeps pandas from reading a table of True and False as numbers.
        stream = io.BytesIO("\t".join(["0", *rows.values(), ""]).encode())
        column = pd.read_csv(stream, **_NUMBER_OPTIONS).to_numpy(copy=True)[1:]
        return pd.DataFrame(column.reshape(-1, len(header)), columns=header, copy=False)
    table = pd.DataFrame(map(split_cells, rows.values()), list(rows), header, dtype=object)
    if skip_text_columns:
        table = table.loc[:, ~table.apply(_is_text_column)]
    values = [[parse_number(cell, path, line) for cell in row] for line, *row in table.itertuples()]
    return pd.DataFrame(values, columns=list(table), dtype=float)


def parse_number(cell: str, path: Path, line: int) -> float:
    """Convert ``cell`` to a number or NaN, or raise ``DataError`` with ``path`` and ``line``."""
    try:
        return np.nan if cell in _MISSING_NUMBERS else float(cell.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise DataError(
            f"{path}, line {line}: {cell!r} is not a number. Use a decimal point, no units, and "
            "n/a for missing values."
        ) from None


def check_size(path: Path, max_rows: int, max_columns: int) -> None:
    """Raise ``DataError`` if ``path`` exceeds ``max_rows`` or ``max_columns``. Streams the file."""
    delimiter, row_count = _get_delimiter(path).encode(), -1
    with translate_read_errors(path), path.open("rb") as stream:
        while row_count <= max_rows and (line := stream.readline(2**22)):
            row_count += not line.isspace()
            if (column_count := line.split(b"\r")[0].rstrip().count(delimiter) + 1) > max_columns:
                raise DataError(
                    f"{path} has {column_count} columns, and the limit is {max_columns} parcels. "
                    "Use a coarser atlas."
                )
    if row_count > max_rows:
        raise DataError(f"{path} has more rows than the limit of {max_rows}. Split it into runs.")


def _get_delimiter(path: Path) -> str:
    return "," if path.suffix.lower() == ".csv" else "\t"


def _split_rows(text: str, path: Path) -> list[str]:
    """Split at line breaks if possible: a CSV reader joins rows at stray quotation marks."""
    if not text.isascii():  # macOS stores accents as combining characters.
        text = unicodedata.normalize("NFC", text).translate(_SPACES)
    delimiter, lines = _get_delimiter(path), text.split("\n")
    if '"' not in text or len({line.count(delimiter) for line in lines if line.strip()}) == 1:
        return [_normalise_line(line, delimiter) for line in lines]
    rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
    for line, cells in enumerate(rows, 1):
        if any("\n" in cell and delimiter in cell for cell in cells):
            raise DataError(
                f"{path}, line {line}: a quotation mark opens a cell that spans the next rows. "
                "Remove it, or give every row a value in every column."
            )
    return list(map(_join_cells, rows))


def _normalise_line(line: str, delimiter: str) -> str:
    if delimiter == "\t" and line.isascii() and not any(char in line for char in " \"'\v\f"):
        return line
    return _join_cells(map(_unquote_cell, line.split(delimiter)))


def _join_cells(cells: Iterable[str]) -> str:
    return "\t".join(unescape_formula(cell.strip()).replace("\t", _ESCAPED_TAB) for cell in cells)


def _unquote_cell(cell: str) -> str:
    match = '"' in cell and re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*', cell)
    return match[1].replace('""', '"') if match else cell


def _is_text_column(cells: pd.Series) -> bool:
    return all(cell[0].isalpha() for cell in cells if cell) and not {*cells} <= _MISSING_NUMBERS


def _check_header(header: list[str], path: Path) -> None:
    if len(header) == 1 and {",", ";", "\t"} & set(header[0]):
        expected = "commas" if _get_delimiter(path) == "," else "tabs"
        raise DataError(
            f"{path} has one column, '{header[0][:40]}'. Separate columns by {expected}."
        )
    if "" in header:
        raise DataError(f"{path}: column {header.index('') + 1} has no name. Name or delete it.")
    if repeated := [name for name, count in Counter(header).items() if count > 1]:
        raise DataError(f"{path}: several columns are named {format_list(repeated)}. Rename them.")
