"""One interpolation of each volume, from the scanner's grid to the template's brain voxels."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from bidsapp.preprocess.echoes import compute_echo_weights
from bidsapp.preprocess.interpolation import interpolate
from bidsapp.preprocess.volume import Volume

_MIN_INTENSITY, _MIN_PRESENCE, _PRESENCE_SAMPLES = 0.15, 0.9, 40
_T2STAR_VOLUMES = 20


def resample_volumes(
    volumes: Iterable[Volume], points: np.ndarray, motion: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the ``(n,)`` values of each of ``volumes`` at the reference's ``(n, 3)`` ``points``.

    ``motion`` has the ``(volumes, 4, 4)`` transforms from the reference to each volume, in mm.
    """
    for volume, transform in zip(volumes, motion, strict=True):
        yield interpolate(volume, points, transform)


def combine_echoes(
    echoes: Sequence[Iterable[np.ndarray]], echo_times: Sequence[float], dummy_count: int
) -> Iterator[np.ndarray]:
    """Yield the T2*-weighted mean of ``echoes``, which are streams of realigned ``(n,)`` volumes.

    ``echo_times`` are in seconds. T2* is fitted to the 20 volumes after the first ``dummy_count``.
    """
    stream = map(np.array, zip(*echoes, strict=True))
    leading = list(islice(stream, dummy_count + _T2STAR_VOLUMES))
    weights = compute_echo_weights(np.mean(leading[dummy_count:], axis=0), np.array(echo_times))
    for volumes in chain(leading, stream):
        yield (weights * volumes).sum(axis=0)


def find_covered_points(reference: Volume, points: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Return which ``(n, 3)`` ``points`` of the brain, in mm, have signal in ``reference``.

    They have 15% of its median, bias-corrected intensity, and stay in the field of view under 90%
    of the ``(volumes, 4, 4)`` transforms in ``motion``.
    """
    samples = motion[:: 1 + len(motion) // _PRESENCE_SAMPLES]
    is_present = np.mean([reference.contains_points(points, t) for t in samples], axis=0)
    is_inside, values = is_present >= _MIN_PRESENCE, interpolate(reference, points)
    if not is_inside.any():
        return is_inside
    return is_inside & (values > _MIN_INTENSITY * np.median(values[is_inside]))
