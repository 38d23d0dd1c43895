"""PCA and spatial ICA of wide arrays: few rows (volumes or maps), many locations."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from bidsapp.core.arrays import compute_sums_of_squares, iterate_column_blocks

type ContrastFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps sources to their non-linear transform and its mean derivative for each source."""

MAX_ICA_SAMPLES = 50_000
"""The most locations that ICA is fitted on. Neighbours are redundant, so more only cost time."""

MAX_EXACT_ROWS = 2000
"""Above this row count, exact PCA (cubic time) costs more than the rest of a run's processing."""

_MAX_SKETCH_LOCATIONS = 12_000


def compute_principal_axes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the descending eigenvalues and the eigenvectors of ``values @ values.T``.

    ``values`` is ``(n, locations)`` and is not centred. The eigenvectors are the columns of an
    ``(n, n)`` array of the same dtype.
    """
    eigenvalues, axes = decompose_gram(compute_gram(values))
    return eigenvalues, axes.astype(values.dtype)


def compute_gram(values: np.ndarray, scales: np.ndarray | None = None) -> np.ndarray:
    """Return ``values @ values.T``, accumulated in float64, for ``(n, locations)`` ``values``.

    If given, the ``(locations,)`` ``scales`` multiply the columns first.
    """
    gram = np.zeros((len(values), len(values)))
    for block in iterate_column_blocks(values.shape[1]):
        columns = values[:, block] if scales is None else values[:, block] * scales[block]
        gram += columns @ columns.T
    return gram


def decompose_gram(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the descending eigenvalues and the eigenvectors (columns) of the matrix ``gram``."""
    eigenvalues, axes = linalg.eigh(gram, driver="evd")
    # An eigenvector's sign is arbitrary; fixing it keeps what follows reproducible.
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
    return eigenvalues[::-1].clip(0), axes[:, ::-1]


def compute_leading_axes(values: np.ndarray, rank: int) -> np.ndarray:
    """Return the first ``rank`` principal axes, ``(n, rank)``, of ``(n, locations)`` ``values``.

    Above ``MAX_EXACT_ROWS`` rows, a randomised SVD keeps the time linear in n.
    """
    if len(values) <= MAX_EXACT_ROWS:
        return compute_principal_axes(values)[1][:, :rank]
    from sklearn.utils.extmath import randomized_svd  # Slow to import.

    return randomized_svd(values, rank, n_iter=2, transpose=False, random_state=0)[0]


def compute_numerical_rank(eigenvalues: np.ndarray) -> int:
    """Return how many of the descending ``eigenvalues`` exceed float32 rounding error."""
    return int(np.count_nonzero(eigenvalues > 1e-7 * eigenvalues[0]))


def compute_principal_maps(values: np.ndarray, rank: int) -> np.ndarray:
    """Return the first ``rank`` rows of ``S V'`` from the SVD of ``(n, locations)`` ``values``.

    Their ``maps.T @ maps`` is the best approximation of ``values.T @ values`` at that rank.
    """
    if len(values) > values.shape[1]:
        eigenvalues, axes = compute_principal_axes(values.T)
        return (axes * np.sqrt(eigenvalues)).T[:rank].astype(values.dtype, order="C")
    _, axes = compute_principal_axes(values)
    return axes[:, :rank].T @ values


def approximate_principal_maps(values: np.ndarray, rank: int) -> np.ndarray:
    """Approximate the first ``rank`` principal maps of ``values``, up to a rotation.

    ``values`` is ``(n, locations)``, and the time is linear in both dimensions: the time courses
    come from subspace iteration on a sample of the locations. Returns at most ``rank`` rows.
    """
    if min(values.shape) <= 2 * rank:
        return values if len(values) <= rank else compute_principal_maps(values, rank)
    sample = np.ascontiguousarray(values[:, :: 1 + values.shape[1] // _MAX_SKETCH_LOCATIONS])
    sketch = np.random.default_rng(0).standard_normal((sample.shape[1], rank + 20), np.float32)
    for _ in range(2):
        axes = linalg.qr(sample @ sketch, mode="economic", check_finite=False)[0]
        sketch = sample.T @ axes
    return (axes @ compute_principal_axes(sketch.T)[1][:, :rank]).T @ values


def compute_independent_maps(
    values: np.ndarray, n_maps: int, rng: np.random.Generator
) -> np.ndarray:
    """Return z-scored spatial ICA maps of the first ``n_maps`` principal maps of ``values``.

    ``values`` is ``(n, locations)``. There are fewer maps if its rank is below ``n_maps``. ``rng``
    is passed to ``fit_unmixing_matrix``.
    """
    leading = compute_principal_maps(values - values.mean(axis=1, keepdims=True), n_maps)
    leading = leading[: compute_numerical_rank(compute_sums_of_squares(leading.T))]
    return fit_unmixing_matrix(leading, rng) @ leading if len(leading) else leading


def fit_unmixing_matrix(maps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the ``(k, k)`` matrix that unmixes ``(k, locations)`` ``maps`` into independent ones.

    This is symmetric FastICA with tanh. From a random start it can converge to a 45-degree mixture
    of two sparse sources, so it starts from the kurtosis solution, which has no such local optimum.
    Each source has unit variance and its heavier tail positive. ``rng`` draws the sample of
    locations and the initial rotation.
    """
    sample = maps[:, rng.permutation(maps.shape[1])[:MAX_ICA_SAMPLES]]
    sample -= sample.mean(axis=1, keepdims=True)
    eigenvalues, axes = compute_principal_axes(sample)
    variances = eigenvalues.clip(1e-7 * eigenvalues[0]) / sample.shape[1]
    whitening = (axes / np.sqrt(variances)).T.astype(maps.dtype)
    whitened = whitening @ sample
    rotation = _orthogonalise_matrix(rng.standard_normal(whitening.shape))
    rotation = _run_fastica(whitened, rotation, _apply_cube, n_iterations=40)
    rotation = _run_fastica(whitened, rotation, _apply_tanh, n_iterations=160)
    unmixing = (rotation @ whitening).astype(maps.dtype)
    skew = _apply_cube(unmixing @ sample)[0].mean(axis=1, keepdims=True)
    return np.where(skew < 0, -unmixing, unmixing)


def _run_fastica(
    whitened: np.ndarray, rotation: np.ndarray, contrast: ContrastFunction, n_iterations: int
) -> np.ndarray:
    """Run FastICA's fixed-point iteration (Hyvarinen 1999) from the initial ``rotation``.

    Gaussian directions never converge, so reaching ``n_iterations`` is not an error.
    """
    for _ in range(n_iterations):
        response, slope = contrast(rotation.astype(whitened.dtype) @ whitened)
        previous = rotation
        rotation = _orthogonalise_matrix(
            response @ whitened.T / whitened.shape[1] - slope[:, None] * rotation
        )
        if np.abs((rotation * previous).sum(axis=1)).min() > 1 - 1e-4:
            break
    return rotation


def _orthogonalise_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return the nearest orthogonal matrix. scikit-learn's ``W W'`` method overflows in float32."""
    left, _, right = linalg.svd(matrix, lapack_driver="gesvd")
    return left @ right


def _apply_cube(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    squares = sources * sources
    return squares * sources, 3 * squares.mean(axis=1)


def _apply_tanh(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    response = np.tanh(sources)
    return response, 1 - compute_sums_of_squares(response.T) / sources.shape[1]
