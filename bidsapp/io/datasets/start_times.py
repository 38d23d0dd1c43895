"""``StartTime`` for time series whose tool dropped it, as giga_connectome does."""

from pathlib import Path
from typing import Any

from bidsapp.io.datasets.associated_files import AssociatedFileIndex
from bidsapp.io.datasets.description import has_slice_timing_correction, read_description
from bidsapp.io.datasets.timing import SLICE_TIMING_CORRECTED
from bidsapp.io.entities import Entities
from bidsapp.io.files import read_json

_TIMING_KEYS = ("StartTime", SLICE_TIMING_CORRECTED, "SliceTiming", "DelayTime")


class PreprocessedTiming:
    """The sidecars of the fMRIPrep output from which the time series in ``root`` were derived.

    That output is searched for among the dataset's links, beside ``root`` and under ``raw_root``.
    """

    def __init__(self, root: Path, raw_root: Path | None) -> None:
        links = (read_description(root).get("DatasetLinks") or {}).values()
        parents = [root.parent, *([raw_root / "derivatives"] if raw_root else [])]
        roots = [root / str(link).removeprefix("file://") for link in links]
        roots += [raw_root] if raw_root else []
        roots += [
            path
            for parent in parents
            for path in sorted(parent.glob("fmriprep*/", case_sensitive=False))
        ]
        self._datasets = [
            AssociatedFileIndex(path) for path in dict.fromkeys(roots) if path.is_dir()
        ]

    def read_slice_timing(self, scan: Entities) -> dict[str, Any]:
        """Return the slice-timing metadata of ``scan`` from the first dataset that contains it."""
        for dataset in self._datasets:
            if paths := dataset.find_for_scan(scan, "_desc-preproc_bold.json"):
                metadata = read_json(paths[0])
                if "StartTime" not in metadata and has_slice_timing_correction(dataset.root):
                    metadata.setdefault(SLICE_TIMING_CORRECTED, True)
                return {key: metadata[key] for key in _TIMING_KEYS if key in metadata}
        return {}
