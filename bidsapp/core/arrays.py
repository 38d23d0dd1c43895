"""Column-wise statistics that stay finite on constant columns and allocate little memory."""

from collections.abc import Callable, Iterator

import numpy as np

_BLOCK_COLUMNS = 2048


def iterate_column_blocks(n_columns: int) -> Iterator[slice]:
    """Yield slices that cover ``n_columns`` columns, so that temporaries fit in the CPU cache."""
    return (slice(start, start + _BLOCK_COLUMNS) for start in range(0, n_columns, _BLOCK_COLUMNS))


def divide_or_zero(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    """Return ``numerator / denominator``, with zero where ``denominator`` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def compute_sums_of_squares(values: np.ndarray) -> np.ndarray:
    """Return the sum of squares of each column of 2D ``values``, without a squared copy."""
    return np.einsum("ij,ij->j", values, values)


def normalise_columns(values: np.ndarray) -> np.ndarray:
    """Return 2D ``values`` with each column centred and of unit norm, or zero if constant."""
    centred = values - values.mean(axis=0)
    centred[:, np.ptp(values, axis=0) == 0] = 0
    return divide_or_zero(centred, np.sqrt(compute_sums_of_squares(centred)))


def compute_correlation(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return Pearson's r, ``(p, q)``, between the columns of ``left`` and ``right``.

    Their shapes are ``(n, p)`` and ``(n, q)``. A constant column has r = 0.
    """
    return normalise_columns(left).T @ normalise_columns(right)


def transform_in_place(
    transform: Callable[[np.ndarray], np.ndarray], values: np.ndarray
) -> np.ndarray:
    """Overwrite 2D ``values`` with the result of ``transform``, a column-wise function.

    Columns are processed in blocks, which avoids a second copy of a run. ``transform`` may return
    fewer rows than it receives. Returns a view of the overwritten rows.
    """
    n_rows = len(values)
    for block in iterate_column_blocks(values.shape[1]):
        result = transform(values[:, block])
        n_rows = len(result)
        values[:n_rows, block] = result
    return values[:n_rows]


def select_columns_in_place(values: np.ndarray, column_mask: np.ndarray) -> np.ndarray:
    """Return ``values[:, column_mask]``, overwriting ``values``. ``column_mask`` is boolean."""
    if column_mask.all():
        return values
    return _convert_rows_in_place(values, lambda row: row[column_mask])


def to_float16_in_place(values: np.ndarray) -> np.ndarray:
    """Return 2D ``values`` as float16, overwriting their buffer."""
    return _convert_rows_in_place(values, lambda row: row.astype(np.float16))


def copy_as_float32(source: np.ndarray, target: np.ndarray) -> None:
    """Copy ``source``, which must be finite, into the float32 array ``target``.

    NumPy converts float16 one value at a time, so that case uses vectorised bit operations.
    """
    if source.dtype != np.float16:
        target[:] = source
        return
    bits = target.view(np.int32)
    bits[:] = source.view(np.int16)
    bits <<= 13
    bits &= ~np.int32(0x70000000)  # Clears the sign-extension bits.
    target *= np.float32(2.0**112)  # The difference between the exponent biases.


def _convert_rows_in_place(
    values: np.ndarray, convert_row: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    first_row = convert_row(values[0])
    buffer = values.reshape(-1).view(first_row.dtype)
    result = buffer[: len(values) * len(first_row)].reshape(len(values), -1)
    for source, target in zip(values, result, strict=True):
        target[:] = convert_row(source)
    return result


def find_observed_masks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the observed rows and columns of ``(volumes, locations)`` ``values``.

    A row is observed if it has a finite value. A column is observed if it is finite in all observed
    rows and is not constant.
    """
    is_finite = np.isfinite(values)
    row_mask = is_finite.any(axis=1)
    if not row_mask.any():
        return row_mask, is_finite.any(axis=0)
    return row_mask, is_finite[row_mask].all(axis=0) & (np.ptp(values[row_mask], axis=0) > 0)


class RunningMean:
    """The element-wise mean of a stream of arrays, skipping NaN."""

    def __init__(self) -> None:
        self.total, self.count = np.zeros(1), np.zeros(1)

    def add(self, values: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Accumulate ``values``, with optional ``weights`` that broadcast to their shape."""
        is_finite, counts = np.isfinite(values), 1 if weights is None else weights
        if not is_finite.all():  # Otherwise the count needs no array of the full shape.
            values, counts = np.where(is_finite, values, 0), counts * is_finite
        if self.total.shape != np.shape(values):
            self.total = self.total + np.zeros(np.shape(values))
        self.total += values if weights is None else weights * values
        self.count = self.count + counts

    def get_mean(self) -> np.ndarray:
        """Return the weighted mean so far, with NaN where no finite value has been added."""
        return np.where(self.count > 0, divide_or_zero(self.total, self.count), np.nan)
