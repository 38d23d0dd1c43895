"""Resolution of the user's selection to ``Run`` records, for every supported dataset layout."""

from bidsapp.core.grouping import select_shard
from bidsapp.errors import DataError, EmptySelectionError, MissingInputError, format_list
from bidsapp.io import atlases
from bidsapp.io.datasets import locate
from bidsapp.io.datasets.bids_tree import BidsTree
from bidsapp.io.datasets.exclusions import find_excluded_scans
from bidsapp.io.datasets.hcp_tree import HcpTree
from bidsapp.io.datasets.raw_tree import RawTree
from bidsapp.io.datasets.records import DataFile, Dataset, Run
from bidsapp.io.datasets.variants import get_atlas, select_default_space, select_variants
from bidsapp.io.entities import Entities, format_entities, get_acquisition
from bidsapp.settings import Settings


class InputFileSet:
    """The input files that ``settings`` select, before a space or an atlas is chosen."""

    def __init__(self, settings: Settings) -> None:
        self.root = locate.find_root(settings)
        self.is_raw = locate.is_raw(self.root)
        bids_tree = RawTree if self.is_raw else BidsTree
        self._tree = (HcpTree if locate.is_hcp(self.root) else bids_tree)(self.root, settings)
        self.has_images = self._tree.has_images
        self.files = self._tree.find_run_files()
        self._check_subjects(settings.selection.participant_label)
        scans = self._tree.list_scans()
        self._scan_names = frozenset(map(format_entities, scans))
        self.excluded_scans = self._exclude_scans(find_excluded_scans(settings.selection, scans))

    def build_dataset(
        self,
        space: str | None,
        atlas: str | None,
        with_maps: bool = False,
        shard: tuple[int, int] | None = None,
    ) -> Dataset:
        """Return the runs in ``space``, or in the default space if that is None.

        For time series, ``atlas`` selects among the available atlases. ``with_maps`` adds the
        supplied task maps. A ``shard``, ``(index from 1, count)``, has a subset of the subjects, in
        the space that is selected for all of them.
        """
        if space is None:
            compatible_files = [file for file in self.files if self._has_atlas(file, atlas)]
            space = select_default_space(
                compatible_files or self.files,
                self._tree.prefers_cifti,
                atlases.get_declared_space(atlas) if self.has_images else None,
            )
        selected, unmatched = select_variants(self.files, space, None if self.has_images else atlas)
        subjects = select_shard(map(_get_subject, self.files), shard)
        runs = [self._build_run(file) for file in selected if _get_subject(file) in subjects]
        runs.sort(key=lambda run: run.error is not None)
        runs += [
            _build_unmatched_run(file, selected[0])
            for file in unmatched
            if _get_subject(file) in subjects
        ]
        statmaps = self._tree.find_statmaps() if with_maps else []
        return Dataset(
            self.root, self._tree.raw_root, tuple(runs), tuple(statmaps), self._scan_names
        )

    def _exclude_scans(self, names: set[str]) -> list[Entities]:
        """Drop the files of the scans with these ``names``, and return those scans."""
        if not names:
            return []
        file_scans = [get_acquisition(file.entities) for file in self.files]
        pairs = zip(self.files, file_scans, strict=True)
        self.files = [file for file, scan in pairs if format_entities(scan) not in names]
        if not self.files:
            raise EmptySelectionError("--exclude leaves none of the selected runs.")
        scans_by_name = {format_entities(scan): scan for scan in file_scans}
        return [scan for name, scan in scans_by_name.items() if name in names]

    def _has_atlas(self, file: DataFile, atlas: str | None) -> bool:
        if self.has_images:
            return atlases.supports_run_format(atlas, file.path)
        return atlas in (None, get_atlas(file.entities))

    def _build_run(self, file: DataFile) -> Run:
        try:
            return self._tree.build_run(file)
        except (DataError, MissingInputError) as error:
            scan, space = get_acquisition(file.entities), file.space or None
            if not {"sub", "task"} <= set(scan):
                raise
            return Run(scan, file.path, space, get_atlas(file.entities), error=error)

    def _check_subjects(self, requested: tuple[str, ...]) -> None:
        available = {file.entities.get("sub") for file in self.files}
        if (missing := sorted(set(requested) - available)) or not available:
            raise EmptySelectionError(
                f"{self.root} has no usable run that passes the filters"
                + (f" for {format_list(f'sub-{label}' for label in missing)}" if missing else "")
                + ". Loosen the filters, or check the preprocessing."
            )


def _get_subject(file: DataFile) -> str:
    return file.entities.get("sub", "")


def _build_unmatched_run(file: DataFile, example: DataFile) -> Run:
    scan = get_acquisition(file.entities)
    error = MissingInputError(
        f"No file like {example.path.name} exists for {format_entities(scan)}. Choose a --space or "
        "--atlas that all runs have, or leave this one out with --exclude."
    )
    return Run(scan, file.path, example.space or None, get_atlas(example.entities), error=error)
