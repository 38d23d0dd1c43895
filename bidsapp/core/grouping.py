"""Grouping and sharding of items."""

from collections.abc import Callable, Hashable, Iterable


def group_by_key[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    """Return ``items`` grouped by ``key(item)``. Keys and items stay in order of appearance."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def select_shard(names: Iterable[str], shard: tuple[int, int] | None) -> set[str]:
    """Return the ``names`` in ``shard``, a 1-based ``(index, count)``, or all if it is None.

    The distinct names are sorted and assigned to shards round-robin.
    """
    index, count = shard or (1, 1)
    return set(sorted(set(names))[index - 1 :: count])
