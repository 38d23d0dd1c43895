"""A sequence that loads its items on access."""

from collections.abc import Callable, Sequence
from typing import Any


class LazySequence[Item](Sequence[Item]):
    """Calls ``read(keys[index])`` on every access, so that only one item is in memory at a time."""

    def __init__(self, read: Callable[[Any], Item], keys: Sequence[Any]) -> None:
        self._read, self._keys = read, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: Any) -> Any:
        return self._read(self._keys[index])
