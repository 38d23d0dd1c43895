"""The range of a model's training scans, and the comparison of a new scan with it.

The range holds means, medians and SDs over the training runs, and nothing of an individual.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # Imports scipy.stats and scipy.optimize, which are slow, on first use.

from bidsapp.core.arrays import RunningMean, compute_correlation, find_observed_masks
from bidsapp.core.fitted import Fitted
from bidsapp.core.space import Parcels

HALF_RELIABILITY_SECONDS = 240.0
"""The duration at which half of the variance of individual connectivity is sampling noise."""

_RIDGE = 4.0
_MIN_PARCELS = 10  # Fewer have too few connections to compare.
_SIMILARITY_FRACTION, _SIMILARITY_SDS = 0.4, 4.0
_LEFT_RIGHT_ALPHA, _MIN_ASYMMETRY_SDS = 0.01, 2.0
_AMPLITUDE_FACTOR, _AMPLITUDE_SDS = 6.0, 4.0
_MIN_AMPLITUDE_SPREAD = 0.15
_DURATION_FRACTION, _SUFFICIENT_SECONDS, _DEFAULT_MIN_SECONDS = 0.2, 120.0, 60.0
_MIN_NOISE_RATIO = 1.25
_TEMPLATE_CORRELATION, _TEMPLATE_PARCELS = 0.1, 12


@dataclass(frozen=True, eq=False)
class RunProfile:
    """The measures of one run that the range describes."""

    connectivity: np.ndarray
    """``(parcels, parcels)`` centred ridge partial correlations; NaN where uncovered."""
    log_amplitude: float
    """The median over parcels of the log SD."""
    amplitude_spread: float
    """The SD over parcels of the log SD."""
    noise_ratio: float
    """The mean squared correlation over that of white noise; NaN with too few parcels."""
    duration: float
    """The usable seconds."""

    @classmethod
    def from_series(cls, values: np.ndarray, repetition_time: float) -> Self:
        """Measure ``(volumes, parcels)`` ``values``, with ``repetition_time`` in seconds.

        NaN marks a censored volume, or an uncovered parcel.
        """
        sample_mask, is_covered = find_observed_masks(values)
        values = values[np.ix_(sample_mask, is_covered)].astype(float)
        n_volumes, n_parcels = values.shape
        connectivity, noise_ratio = np.full((len(is_covered),) * 2, np.nan, np.float32), np.nan
        if n_parcels >= _MIN_PARCELS:
            correlation = compute_correlation(values, values)
            connectivity[np.ix_(is_covered, is_covered)] = _compute_connectivity(correlation)
            squares = np.square(correlation).sum() - n_parcels
            noise_ratio = squares / (n_parcels * (n_parcels - 1)) * (n_volumes - 1)
        logs = np.log(values.std(axis=0)) if n_parcels else np.full(1, np.nan)
        amplitudes = float(np.median(logs)), float(logs.std())
        return cls(connectivity, *amplitudes, noise_ratio, n_volumes * repetition_time)


class TrainingRange(Fitted):
    """The limits within which a scan resembles the training scans.

    ``connectivity_`` is the upper triangle of their mean, and ``pairings_``, ``(pairings,
    parcels)``, the permutations that may swap the hemispheres. ``similarity_`` and each row of
    ``left_right_`` are a typical value and a lower limit. ``log_amplitude_`` is a typical value and
    a tolerance. ``durations_`` are the median seconds of a run, and of one application.
    """

    def fit(
        self,
        profiles: Sequence[RunProfile],
        subjects: Sequence[str],
        parcels: Parcels,
        duration: float,
    ) -> Self:
        """Fit the limits to the ``profiles`` of runs in ``parcels``, and return the range.

        ``subjects`` has each run's subject, who is left out of the mean that the run is compared
        with. ``duration`` is the median seconds of the data that the model is applied to at once.
        """
        self.pairings_ = _list_pairings(parcels)
        total = _sum_connectivity(profiles)
        self.connectivity_ = _to_triangle(total.get_mean())
        scores = np.array(list(self._score_leaving_one_out(profiles, subjects, total)))
        scores = np.ma.masked_invalid(scores.reshape(-1, 1 + len(self.pairings_)))
        means, sds = scores.mean(axis=0).filled(np.nan), scores.std(axis=0, ddof=1).filled(0)
        sds = np.maximum(sds, 1.5 / parcels.size)  # That of independent connections.
        limit = min(_SIMILARITY_FRACTION * means[0], means[0] - _SIMILARITY_SDS * sds[0])
        self.similarity_ = np.array([means[0], limit])
        count = len(set(subjects))
        factor = scipy.stats.t.isf(_LEFT_RIGHT_ALPHA, max(count - 2, 1)) * np.sqrt(1 + 1 / count)
        limits = np.minimum(-means[1:] / 8, means[1:] - factor * sds[1:])
        limits[means[1:] < _MIN_ASYMMETRY_SDS * sds[1:]] = -np.inf  # A swap would not show.
        self.left_right_ = np.column_stack([means[1:], limits])
        logs = np.array([profile.log_amplitude for profile in profiles])
        tolerance = max(np.log(_AMPLITUDE_FACTOR), _AMPLITUDE_SDS * logs.std())
        self.log_amplitude_ = np.array([logs.mean(), tolerance])
        self.amplitude_spread_ = np.array(np.mean([p.amplitude_spread for p in profiles]))
        self.durations_ = np.array([np.median([p.duration for p in profiles]), duration])
        return self

    @classmethod
    def from_group_maps(cls, maps: np.ndarray | None, parcels: Parcels | None) -> Self:
        """Return the limits that follow from a model which stores no range.

        ``maps``, ``(maps, parcels)`` in ``parcels``, are its group networks, if it has any. Their
        products stand for the mean connectivity. Amplitudes and durations are unknown.
        """
        limits = cls()
        limits.log_amplitude_, limits.durations_ = np.full((2, 2), np.nan)
        limits.amplitude_spread_ = np.array(np.nan)
        limits.connectivity_, limits.pairings_ = np.zeros(0), np.zeros((0, 0), int)
        if maps is not None and parcels is not None and parcels.size >= _MIN_PARCELS:
            limits.connectivity_ = _to_triangle(_centre_matrix(maps.T.astype(float) @ maps))
            limits.pairings_ = _list_pairings(parcels)
        limits.similarity_ = np.array([np.nan, _TEMPLATE_CORRELATION])
        # Few networks in a small atlas have asymmetries of their own.
        limit = -max(_TEMPLATE_CORRELATION, _TEMPLATE_PARCELS / max(limits.pairings_.shape[1], 1))
        limits.left_right_ = np.tile([np.nan, limit], (len(limits.pairings_), 1))
        return limits

    @property
    def duration(self) -> float:
        """The median usable seconds that a training subject's prediction had; NaN if unknown."""
        return float(self.durations_[1])

    @property
    def min_duration(self) -> float:
        """The fewest usable seconds that the model is applied to."""
        if np.isnan(self.duration):
            return _DEFAULT_MIN_SECONDS
        return min(_DURATION_FRACTION * self.duration, _SUFFICIENT_SECONDS)

    def list_duration_violations(self, duration: float) -> list[str]:
        """Return a sentence if ``duration``, in usable seconds, is too short."""
        if duration >= self.min_duration:
            return []
        expected = _format_limit(f"{self.min_duration:.0f} s", self.duration, "{:.0f} s")
        return [f"The usable duration is {duration:.0f} s; {expected}."]

    def list_run_violations(self, profile: RunProfile) -> list[str]:
        """Return the measured and expected value of each limit that ``profile`` violates."""
        return [*self._check_connectivity(profile), *self._check_amplitude(profile)]

    def _check_connectivity(self, profile: RunProfile) -> Iterator[str]:
        if np.isnan(self.duration) and profile.noise_ratio < _MIN_NOISE_RATIO:
            yield (
                f"The mean squared correlation between parcels is {profile.noise_ratio:.2f} times "
                f"that of white noise; expected at least {_MIN_NOISE_RATIO}."
            )
        if not len(self.connectivity_):
            return
        mean = scipy.spatial.distance.squareform(self.connectivity_.astype("f4"), checks=False)
        similarity, *left_right = self._compare_matrices(profile.connectivity, mean)
        typical, limit = self.similarity_
        limit *= np.sqrt(compute_relative_reliability(profile.duration, self.durations_[0]))
        if limit > 0 and similarity < limit:
            yield (
                f"The connectivity correlates with the training mean at r = {similarity:.2f}; "
                f"{_format_limit(f'{limit:.2f}', typical)}. Check the atlas, the order of the "
                "parcels and the registration."
            )
        for value, (typical, limit) in zip(left_right, self.left_right_, strict=True):
            if value < limit:
                yield (
                    "The left-right asymmetry of the connectivity correlates with the training "
                    f"mean's at r = {value:.2f}; {_format_limit(f'{limit:.2f}', typical)}. Check "
                    "whether the hemispheres are swapped."
                )
                return

    def _check_amplitude(self, profile: RunProfile) -> Iterator[str]:
        (typical, tolerance), spread = self.log_amplitude_, float(self.amplitude_spread_)
        if abs(profile.log_amplitude - typical) > tolerance:
            low, high = np.exp([typical - tolerance, typical + tolerance])
            yield (
                f"The median amplitude (SD) of the parcels is {np.exp(profile.log_amplitude):.3g}; "
                f"expected {low:.3g} to {high:.3g}. Give the data in the training data's units."
            )
        if spread > _MIN_AMPLITUDE_SPREAD and profile.amplitude_spread < spread / 4:
            yield (
                f"The log amplitude has an SD of {profile.amplitude_spread:.2f} over the parcels; "
                f"{_format_limit(f'{spread / 4:.2f}', spread)}. Give series that are not "
                "standardised."
            )

    def _score_leaving_one_out(
        self, profiles: Sequence[RunProfile], subjects: Sequence[str], total: RunningMean
    ) -> Iterator[list[float]]:
        for subject in dict.fromkeys(subjects):
            runs = [p for p, label in zip(profiles, subjects, strict=True) if label == subject]
            subject_total = _sum_connectivity(runs)
            counts = total.count - subject_total.count
            mean = (total.total - subject_total.total) / np.where(counts > 0, counts, np.nan)
            yield from (self._compare_matrices(run.connectivity, mean) for run in runs)

    def _compare_matrices(self, matrix: np.ndarray, mean: np.ndarray) -> list[float]:
        """Return their similarity, then that of their asymmetric parts under each pairing."""
        scores = [_compute_cosine(matrix, mean)]
        for order in self.pairings_:
            swap = np.ix_(order, order)
            scores.append(_compute_cosine(matrix - matrix[swap], mean - mean[swap]))
        return scores


def compute_relative_reliability(duration: float, training_duration: float) -> float:
    """Return the reliability of connectivity from ``duration`` over that of ``training_duration``.

    Both are in seconds, and the reliability follows the Spearman-Brown formula. The result is at
    most 1, and is 1 if ``training_duration`` is NaN.
    """
    new, training = (t / (t + HALF_RELIABILITY_SECONDS) for t in (duration, training_duration))
    return float(np.fmin(1.0, new / training))


def _compute_connectivity(correlation: np.ndarray) -> np.ndarray:
    precision = np.linalg.inv(correlation + _RIDGE * np.eye(len(correlation)))
    scales = np.sqrt(precision.diagonal())
    return _centre_matrix(-precision / np.outer(scales, scales))


def _centre_matrix(matrix: np.ndarray) -> np.ndarray:
    """Remove each parcel's mean connection, which a global signal changes, and the diagonal."""
    size, off_diagonal = len(matrix), 1 - np.eye(len(matrix))
    sums = (matrix * off_diagonal).sum(axis=1) / (size - 2)
    return (matrix - sums - sums[:, None] + sums.sum() / (size - 1)) * off_diagonal


def _to_triangle(matrix: np.ndarray) -> np.ndarray:
    return matrix[np.triu_indices(len(matrix), 1)].astype(np.float32)


def _sum_connectivity(profiles: Iterable[RunProfile]) -> RunningMean:
    total = RunningMean()
    for profile in profiles:
        total.add(profile.connectivity)
    return total


def _compute_cosine(first: np.ndarray, second: np.ndarray) -> float:
    is_finite = np.isfinite(first) & np.isfinite(second)
    first, second = first[is_finite], second[is_finite]
    norm = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / norm) if norm > 0 else np.nan


def _list_pairings(parcels: Parcels) -> np.ndarray:
    """Return ``(pairings, parcels)`` permutations: by hemisphere, by halves, and by neighbours.

    The last two are the orders of most atlases, and need no parcel table. A pairing that is not
    one of homologues does no harm: real scans match the training mean far better without it.
    """
    indices, pairs = np.arange(parcels.size), []
    if parcels.hemispheres is not None:
        left, right = (indices[parcels.hemispheres == side] for side in "LR")
        pairs += [(left, right)] * (len(left) == len(right) > 0)
        if (points := parcels.coordinates) is not None:
            distances = scipy.spatial.distance.cdist(points[left] * [-1, 1, 1], points[right])
            rows, columns = scipy.optimize.linear_sum_assignment(distances**2)
            pairs.append((left[rows], right[columns]))
    if parcels.size % 2 == 0:
        half = parcels.size // 2
        pairs += [(indices[:half], indices[half:]), (indices[::2], indices[1::2])]
    orders = np.tile(indices, (len(pairs), 1))
    for order, (first, second) in zip(orders, pairs, strict=True):
        order[first], order[second] = second, first
    return np.unique(orders, axis=0)


def _format_limit(limit: str, typical: float, template: str = "{:.2f}") -> str:
    training = f" (training scans: {template.format(typical)})" if np.isfinite(typical) else ""
    return f"expected at least {limit}{training}"
