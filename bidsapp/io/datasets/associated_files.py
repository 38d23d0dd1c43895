"""The files associated with a run, matched by entities and never by sort order."""

from pathlib import Path

from bidsapp.errors import DataError, format_list
from bidsapp.io.entities import (
    Entities,
    get_acquisition,
    get_func_directory,
    normalise_entities,
    parse_entities,
)


class AssociatedFileIndex:
    """Finds sidecars, events and other files under the dataset ``root``. Caches its listings."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[Path, list[Path]] = {}
        self._matches: dict[tuple[Path, tuple[str, ...]], list[Path]] = {}

    def find_inherited(self, entities: Entities, *endings: str) -> list[Path]:
        """Return the files that apply to ``entities`` by BIDS inheritance, the most general first.

        Their entities are a subset of ``entities``, and their names end in one of ``endings``.
        """
        func_directory, entity_set = get_func_directory(entities), normalise_entities(entities)
        return [
            path
            for directory in (*reversed(func_directory.parents), func_directory)
            for path in sorted(self._find_in_directory(directory, endings), key=_count_entities)
            if normalise_entities(parse_entities(path)) <= entity_set
        ]

    def find_most_specific(self, entities: Entities, *endings: str) -> Path | None:
        """Return the last file of ``find_inherited`` for ``entities`` and ``endings``, or None.

        Raises ``DataError`` if two files are equally specific.
        """
        paths = self.find_inherited(entities, *endings)
        if len(ties := [path for path in paths if _rank_path(path) == _rank_path(paths[-1])]) > 1:
            raise DataError(
                f"{format_list(ties)} fit the same run equally well. Remove all but one."
            )
        return paths[-1] if paths else None

    def find_for_any_echo(self, scan: Entities, ending: str) -> Path | None:
        """Return the first file with ``ending`` that matches ``scan`` but for its echo or part."""
        for path in self._find_in_directory(get_func_directory(scan), (ending,)):
            entities = parse_entities(path)
            shared = {key: entities[key] for key in entities.keys() - {"echo", "part"}}
            if shared != entities and normalise_entities(shared) <= normalise_entities(scan):
                return path
        return None

    def find_for_scan(self, entities: Entities, *endings: str) -> list[Path]:
        """Return the files with one of ``endings`` of the scan in ``entities``, in any variant."""
        scan = normalise_entities(get_acquisition(entities))
        return [
            path
            for path in self._find_in_directory(get_func_directory(entities), endings)
            if normalise_entities(get_acquisition(parse_entities(path))) == scan
        ]

    def _find_in_directory(self, directory: Path, endings: tuple[str, ...]) -> list[Path]:
        if directory not in self._listings:
            self._listings[directory] = sorted((self.root / directory).glob("[!.]*.*"))
        if (directory, endings) not in self._matches:  # The root has a report for every subject.
            paths = (p for p in self._listings[directory] if f"_{p.name}".endswith(endings))
            self._matches[directory, endings] = list(filter(_is_bids_name, paths))
        return self._matches[directory, endings]


def _is_bids_name(path: Path) -> bool:
    """Return whether every part before the suffix is an entity, unlike in ``old_events.tsv``."""
    return _count_entities(path) == path.name.count("_")


def _count_entities(path: Path) -> int:
    return len(parse_entities(path))


def _rank_path(path: Path) -> tuple[Path, int, str]:
    return path.parent, _count_entities(path), path.name.rpartition("_")[2]
