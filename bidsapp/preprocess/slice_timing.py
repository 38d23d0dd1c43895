"""Slice-timing correction of a stream of volumes."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

_RADIUS = 4


def shift_slices(
    volumes: Iterable[np.ndarray], shifts: np.ndarray, dummy_count: int = 0
) -> Iterator[np.ndarray]:
    """Yield ``volumes`` with each slice interpolated ``shifts`` repetition times later.

    ``shifts`` broadcasts to a volume, and lies within -1 to 1. The kernel is Lanczos's windowed
    sinc over nine volumes. The first ``dummy_count`` volumes pass unchanged, and affect no other.
    """
    distances = np.subtract.outer(np.arange(-_RADIUS, _RADIUS + 1), shifts)
    weights = np.sinc(distances) * np.sinc(distances / _RADIUS) * (np.abs(distances) < _RADIUS)
    weights = (weights / weights.sum(axis=0)).astype(np.float32)
    stream, window = iter(volumes), deque[np.ndarray](maxlen=len(weights))
    yield from islice(stream, dummy_count)
    for volume in _repeat_ends(stream):
        window.append(volume)
        if len(window) == len(weights):
            shifted = weights[0] * window[0]
            for index in range(1, len(weights)):
                shifted += weights[index] * window[index]
            yield shifted


def _repeat_ends(volumes: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    last: list[np.ndarray] = []
    for volume in volumes:
        yield from [volume] * (1 if last else 1 + _RADIUS)
        last = [volume]
    yield from last * _RADIUS
