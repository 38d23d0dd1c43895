"""The files of a long training: its input arrays, and a checkpoint to resume from."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidsapp.core.lazy_sequence import LazySequence
from bidsapp.errors import DataError
from bidsapp.io import files


@dataclass(frozen=True)
class CheckpointFile:
    """Arrays at ``path`` that are valid only under the ``cache_key`` that saved them."""

    path: Path
    cache_key: str

    def load(self) -> dict[str, np.ndarray] | None:
        """Return the arrays, or None if the file is missing, damaged or has another cache key."""
        with suppress(DataError):  # A damaged checkpoint only costs time.
            arrays = files.read_arrays(self.path) if self.path.is_file() else {}
            if str(arrays.pop("recipe", "")) == self.cache_key:
                return arrays
        return None

    def save(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Replace the checkpoint with ``arrays``."""
        files.write_arrays(self.path, {**arrays, "recipe": np.array(self.cache_key)})


@contextmanager
def spill_to_disk(arrays: Iterable[np.ndarray], directory: Path) -> Iterator[Sequence[np.ndarray]]:
    """Write ``arrays`` to an unnamed temporary file in ``directory``, and yield a lazy sequence."""
    with tempfile.TemporaryFile(buffering=0, dir=directory) as stream:
        offsets = []
        for array in arrays:
            with files.translate_write_errors(directory):
                offsets.append(stream.tell())
                np.save(stream, array)

        def read_array(offset: int) -> np.ndarray:
            stream.seek(offset)
            return np.load(stream)

        yield LazySequence(read_array, offsets)
