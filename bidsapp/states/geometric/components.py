"""The input of the attention heads: a run in group components, re-centred on its own mean."""

from collections.abc import Iterable

import numpy as np
from scipy import linalg

from bidsapp.states.embedding import compute_leading_axes
from bidsapp.states.runs import StandardisedRun

RANK = 96
_RUN_WEIGHT = 0.5
_WHITENING_EXPONENT = -0.3
"""Full whitening, at -0.5, amplifies the noise of runs with few degrees of freedom."""


def compute_axes(
    connectivity: np.ndarray, labelled_runs: Iterable[tuple[np.ndarray, np.ndarray]], n_states: int
) -> np.ndarray:
    """Return orthonormal ``(regions, components)`` axes, of at most ``RANK + n_states`` columns.

    They span the leading eigenvectors of ``connectivity``, and the mean pattern of each of the
    ``n_states`` states in ``labelled_runs``, which may have too little variance to be among those.
    """
    axes = compute_leading_axes(connectivity, RANK)
    patterns = sum(
        values.T @ (codes[:, None] == range(n_states)) for values, codes in labelled_runs
    )
    directions, norms, _ = linalg.svd(patterns - axes @ (axes.T @ patterns), full_matrices=False)
    return np.hstack([axes, directions[:, norms > 1e-4 * np.linalg.norm(patterns)]])


def recentre_run(run: StandardisedRun, axes: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return ``run`` on the ``axes`` as float32 ``(volumes, components)``, partly whitened.

    Whitening is a congruence that moves the run's mean window towards the identity, which removes
    much of what identifies the subject. It blends the run's with the group's ``covariance``.
    """
    components = run.values @ axes
    blend = _RUN_WEIGHT * components.T @ components / len(run) + (1 - _RUN_WEIGHT) * covariance
    variances, vectors = linalg.eigh(blend + 0.01 * np.eye(len(blend)), driver="evd")
    return (components @ (vectors * variances**_WHITENING_EXPONENT) @ vectors.T).astype(np.float32)


def drop_regions(
    components: np.ndarray, axes: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return ``components`` without a ``fraction`` of the rows of ``axes``, drawn with ``rng``."""
    rows = axes[rng.random(len(axes)) >= fraction].astype(np.float32)
    return components @ (rows.T @ rows)
