"""Reading tables, including those that users edited, and writing BIDS TSV files."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from bidsapp.errors import DataError, format_list
from bidsapp.io.files import compute_digest, read_text, translate_read_errors, write_text
from bidsapp.io.formulas import escape_formula, unescape_formula
from bidsapp.io.table_rows import check_size, parse_number, parse_numbers, read_rows, split_cells

NUMBER_FORMAT = "%.7g"

_MAX_NUMERIC_TABLE_BYTES = 2**29
_TEXT_COLUMNS = (
    *("task", "contrast", "state", "condition", "true", "found", "network", "region"),
    *("model_task", "effect", "term", "level"),
)


def read_table(path: Path) -> pd.DataFrame:
    """Read ``path`` as a table of trimmed text, "" where missing, indexed by line number."""
    header, rows = read_rows(path)
    cells = {line: split_cells(row) for line, row in rows.items() if row.strip("\t")}
    padded_rows = [row + [""] * (len(header) - len(row)) for row in cells.values()]
    values = [["" if cell == "n/a" else cell for cell in row] for row in padded_rows]
    return pd.DataFrame(values, list(cells), header, dtype=object)


def read_numbers(
    path: Path, skip_text_columns: bool = False, limits: tuple[int, int] | None = None
) -> pd.DataFrame:
    """Read ``path`` as a float64 table, NaN where missing. Empty rows stay: they are time points.

    ``skip_text_columns`` drops the columns that hold only words. ``limits`` are the maximum row
    count and column count.
    """
    if limits:
        check_size(path, *limits)
    header, rows = read_rows(path, _MAX_NUMERIC_TABLE_BYTES) if limits else read_rows(path)
    return parse_numbers(header, rows, path, skip_text_columns)


def read_plain_numbers(path: Path, column_count: int) -> np.ndarray:
    """Read the headerless, whitespace-separated file ``path`` as ``(rows, column_count)``.

    Columns after the first ``column_count`` are ignored.
    """
    lines = enumerate(map(str.split, read_text(path).splitlines()), 1)
    rows = {line: "\t".join(cells[:column_count]) for line, cells in lines if cells}
    return parse_numbers([""] * column_count, rows, path).to_numpy(copy=True)


def read_output_table(path: Path) -> pd.DataFrame:
    """Read the table that ``write_table`` wrote to ``path``, and infer its column types.

    Label columns stay text, even if a condition is named ``1`` or ``NA``.
    """
    with translate_read_errors(path):
        dtypes = dict.fromkeys(_TEXT_COLUMNS, str)
        table = pd.read_csv(path, sep="\t", dtype=dtypes, keep_default_na=False, na_values="n/a")
    labels = {name: table[name].map(unescape_formula) for name in _TEXT_COLUMNS if name in table}
    return table.assign(**labels).rename(columns=unescape_formula)


def parse_numeric_column(table: pd.DataFrame, name: str, path: Path) -> np.ndarray:
    """Convert column ``name`` of the ``table`` read from ``path`` to numbers, NaN where missing."""
    return np.array([parse_number(cell, path, line) for line, cell in table[name].items()])


def standardise_columns(table: pd.DataFrame, names: Sequence[str], path: Path) -> pd.DataFrame:
    """Rename the columns of ``table`` that differ from one of ``names`` only in case or spacing.

    Raises a ``DataError`` that names ``path`` if several columns match one name.
    """

    def normalise_name(name: str) -> str:
        return re.sub(r"[\s_]+", "_", name.casefold())

    new_names: dict[str, str] = {}
    for name in (name for name in names if name not in table):
        matches = [column for column in table if normalise_name(column) == normalise_name(name)]
        if len(matches) > 1:
            raise DataError(
                f"{path}: the columns {format_list(matches)} could all be {name}. Keep one."
            )
        new_names |= dict.fromkeys(matches, name)
    return table.rename(columns=new_names)


def require_columns(table: pd.DataFrame, names: Sequence[str], path: Path, hint: str) -> None:
    """Raise ``DataError`` with ``path`` and ``hint`` unless ``table`` has the columns ``names``."""
    if missing_columns := [name for name in names if name not in table]:
        raise DataError(
            f"{path} has no column {format_list(missing_columns)}; its tab-separated columns are "
            f"{format_list(map(repr, table.columns))}. {hint}"
        )


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write ``table`` to ``path``, with ``n/a`` for missing values and formulas escaped.

    A named index becomes the first column.
    """
    has_index = table.index.name is not None
    table = table.rename(columns=escape_formula, index=escape_formula if has_index else None)
    if any(dtype.kind != "f" for dtype in table.dtypes):
        for name in table.columns[[dtype.kind == "O" for dtype in table.dtypes]]:
            if any(escape_formula(cell) is not cell for cell in table[name].unique()):
                table[name] = table[name].map(escape_formula)
        text = table.to_csv(
            sep="\t", na_rep="n/a", float_format=NUMBER_FORMAT, index=has_index, lineterminator="\n"
        )
        return write_text(path, text)
    lines, header = _format_number_rows(table.to_numpy()), list(table.columns)
    if has_index:
        header.insert(0, str(table.index.name))
        lines = [
            f"{_format_row([name])}\t{line}" for name, line in zip(table.index, lines, strict=True)
        ]
    return write_text(path, "\n".join([_format_row(header), *lines, ""]))


def _format_number_rows(values: np.ndarray) -> list[str]:
    """Format in single precision. orjson is ten times faster than Python's string formatting."""
    matrix = np.ascontiguousarray(values, np.float32)
    text = orjson.dumps(matrix, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[2:-2].replace("null", "n/a").replace(",", "\t").split("]\t[")[: len(matrix)]


def compute_table_hash(table: pd.DataFrame) -> str:
    """Return a hash of ``table``, for the cache key of a job that receives it as an argument."""
    return compute_digest(table.to_csv().encode())


def _format_row(cells: Sequence[str]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="").writerow(cells)
    return text.getvalue()
