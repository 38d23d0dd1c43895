"""Baselines for the models, written with other libraries. The first quarter is held out."""

from collections.abc import Callable, Sequence
from functools import partial

import nibabel
import numpy as np
from hmmlearn.hmm import GaussianHMM
from nilearn.decomposition import CanICA
from numpy.lib.stride_tricks import sliding_window_view
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace
from scipy.stats import zscore
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from benchmarks.states.data import Study
from bidsapp.activation.summary import RestSummary

WINDOW = 20


def _get_windows(run: np.ndarray) -> np.ndarray:
    return sliding_window_view(run, WINDOW, axis=0)


def _reduce_runs(scans: Study, n_components: int) -> list[np.ndarray]:
    runs = [np.nan_to_num(zscore(scan.broadband)) for scan in scans]
    pca = PCA(n_components, random_state=0).fit(np.vstack(runs[len(runs) // 4 :]))
    return list(map(pca.transform, runs))


def fit_tangent_space_classifier(scans: Study) -> None:
    """Label ``scans`` like one of the decoder's four experts, without its cross-validation."""
    windows, n_test_runs = list(map(_get_windows, _reduce_runs(scans, 60))), len(scans) // 4
    states = [scan.states[WINDOW // 2 : 1 - WINDOW // 2] for scan in scans]
    discriminant = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3)
    model = make_pipeline(Covariances("oas"), TangentSpace("logeuclid"), discriminant)
    model.fit(np.vstack(windows[n_test_runs:]), np.concatenate(states[n_test_runs:]))
    for run in windows:
        model.predict(run)


def fit_gaussian_hmm(scans: Study) -> None:
    """Fit one initialisation for each of 2 to 12 states, and label ``scans``.

    statecast tries as many state counts, on split halves and on two feature types.
    """
    runs = _reduce_runs(scans, 20)
    training = runs[len(runs) // 4 :]
    for n_states in range(2, 13):
        model = GaussianHMM(n_states, "full", n_iter=300, tol=0.5, random_state=0)
        model.fit(np.vstack(training), list(map(len, training)))
    for run in runs:
        model.predict(run)


def cluster_windows(create_estimator: Callable[[], object], scans: Study) -> None:
    """Cluster the windowed correlations of each of ``scans`` with ``create_estimator()``."""
    for scan in scans:
        windows = _get_windows(np.nan_to_num(scan.filtered))
        upper_triangle = np.triu_indices(windows.shape[1], 1)
        create_estimator().fit_predict(
            np.nan_to_num([np.corrcoef(window)[upper_triangle] for window in windows])
        )


def fit_canica(summaries: Sequence[RestSummary]) -> None:
    """Fit CanICA to ``summaries``. The summary of a short run is the run itself."""
    space = summaries[0].space
    runs = [np.stack([space.unmask(row) for row in s.maps.astype("f4")], -1) for s in summaries]
    mask, *images = (nibabel.Nifti1Image(v, space.affine) for v in (space.mask.astype("u1"), *runs))
    CanICA(mask, 40, n_init=1, smoothing_fwhm=None, threshold=None, random_state=0).fit(images)


STATE_BASELINES = {
    "decoder": ("pyriemann", fit_tangent_space_classifier),
    "hmm": ("hmmlearn", fit_gaussian_hmm),
    "kmeans": ("scikit-learn", partial(cluster_windows, partial(KMeans, 4, n_init=10))),
    "spectral": (
        "scikit-learn",
        partial(cluster_windows, partial(SpectralClustering, 4, affinity="nearest_neighbors")),
    ),
}
