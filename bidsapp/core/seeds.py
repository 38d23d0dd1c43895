"""Random number generators that are seeded by purpose, and so independent of job order."""

import zlib

import numpy as np


def create_rng(seed: int, purpose: str) -> np.random.Generator:
    """Return an independent generator for each pair of the user's ``seed`` and a ``purpose``."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])
