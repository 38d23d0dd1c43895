"""Runs and maps in a BIDS derivative: fMRIPrep's images, or parcel time series."""

import logging
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bidsapp.core.space import Grayordinates
from bidsapp.errors import DataError, format_list
from bidsapp.io import images
from bidsapp.io.datasets import locate
from bidsapp.io.datasets.associated_files import AssociatedFileIndex
from bidsapp.io.datasets.description import (
    has_slice_timing_correction,
    is_statecast_output,
    read_generator_name,
)
from bidsapp.io.datasets.func_index import FuncFileIndex
from bidsapp.io.datasets.records import CIFTI_SPACE, DataFile, Run, StatMap
from bidsapp.io.datasets.start_times import PreprocessedTiming
from bidsapp.io.datasets.timing import SLICE_TIMING_CORRECTED
from bidsapp.io.datasets.variants import get_atlas, select_best_variant, select_default_space
from bidsapp.io.entities import (
    Entities,
    format_entities,
    get_acquisition,
    get_space,
    normalise_entities,
    parse_entities,
)
from bidsapp.io.events import is_placeholder
from bidsapp.io.template import is_mni152_space
from bidsapp.settings import Settings

logger = logging.getLogger(__name__)

VOLUME_EXTENSIONS = (".nii.gz", ".nii")


class BidsTree:
    """The files of the BIDS derivative dataset at ``root`` that ``settings`` select."""

    prefers_cifti = is_raw = False

    def __init__(self, root: Path, settings: Settings) -> None:
        self.root, self.raw_root = root, locate.find_raw_root(root, settings)
        self.has_images = self.is_raw or locate.has_bold_images(root)
        self._index = FuncFileIndex(root, settings.selection, self.has_images, self.is_raw)
        self._has_desc_filter = "desc" in self._index.filters
        self._is_statecast_output = is_statecast_output(root)
        is_corrected = self.has_images and has_slice_timing_correction(root)
        self._metadata = {SLICE_TIMING_CORRECTED: True} if is_corrected else {}
        self._echoes: dict[frozenset[tuple[str, str]], set[str]] = {}
        self._files = AssociatedFileIndex(root)
        self._raw_files = AssociatedFileIndex(self.raw_root or root)

    def find_run_files(self) -> list[DataFile]:
        """Return the BOLD images or mean time series that satisfy the filters."""
        files = self._index.find_run_files()
        if self.has_images:
            return self._drop_combined_echoes([file for file in files if self._is_bold(file)])
        files = [file for file in files if file.entities.get("stat", "mean") == "mean"]
        is_xcp_d = "xcp" in read_generator_name(self.root).lower()
        return _drop_concatenated_runs(files) if is_xcp_d else files

    def list_scans(self) -> list[Entities]:
        """Return the acquisition entities of every run file, regardless of the filters."""
        return self._index.list_scans()

    def find_statmaps(self) -> list[StatMap]:
        """Return the observed maps. In statecast's output, maps with a ``desc`` are predictions."""
        return [
            StatMap(file.entities, file.path)
            for file in self._index.find_statmap_files()
            if {"sub", "task", "contrast", "stat"} <= set(file.entities)
            and not (self._is_statecast_output and "desc" in file.entities)
        ]

    def build_run(self, file: DataFile) -> Run:
        """Return the run of ``file``, with its associated files.

        Raises ``DataError`` if its name is incomplete, or if its echoes or files are ambiguous.
        """
        scan = get_acquisition(file.entities)
        if not {"sub", "task"} <= set(scan):
            raise DataError(
                f"{file.path} has no sub- or no task- in its name. Rename it as BIDS asks."
            )
        if len(echoes := sorted(self._echoes.get(get_echo_group(scan), ()))) > 1:
            raise DataError(
                f"{file.path} is one of the echoes {format_list(echoes)}, and there is no combined "
                'image. Choose with a --bids-filter-file such as {"bold": {"echo": 2}}.'
            )
        run = Run(scan, file.path, file.space or None, events=self._find_events(scan))
        complete_run = self._complete_image_run if self.has_images else self._complete_series_run
        return complete_run(run, file)

    @cached_property
    def _timing(self) -> PreprocessedTiming:
        return PreprocessedTiming(self.root, self.raw_root)

    def _find_events(self, scan: Entities) -> Path | None:
        """All echoes share their events, so a file may be named after any of them."""
        for index in (self._files, self._raw_files) if self.raw_root else (self._files,):
            path = index.find_most_specific(scan, "_events.tsv")
            path = path or index.find_for_any_echo(scan, "_events.tsv")
            if path and not is_placeholder(path):
                return path
            if path:
                logger.warning("%s lists no event, and counts as absent.", path)
        return None

    def _drop_combined_echoes(self, files: list[DataFile]) -> list[DataFile]:
        """Drop the single echoes of a multi-echo run that has a combined image (no ``echo``)."""
        if not any("echo" in file.entities for file in files):
            return files
        combined = {get_echo_group(file.entities) for file in files if "echo" not in file.entities}
        remaining_files = []
        for file in files:
            if "echo" in file.entities:
                if (group := get_echo_group(file.entities)) in combined:
                    continue
                self._echoes.setdefault(group, set()).add(file.entities["echo"])
            remaining_files.append(file)
        return remaining_files

    def _is_bold(self, file: DataFile) -> bool:
        if file.entities.get("part", "mag") != "mag":
            return False
        desc = file.entities.get("desc", "")
        if images.get_space_type(file.path) is Grayordinates:
            return file.space == CIFTI_SPACE and (desc in ("", "preproc") or self._has_desc_filter)
        return desc == "preproc" or "AROMA" in desc or self._has_desc_filter

    def _complete_image_run(self, run: Run, file: DataFile) -> Run:
        volume = self._find_matching_volume(file) if run.is_cifti else file
        denoiser, mask = _get_denoiser(file.entities), _find_mask(volume) if volume else None
        return replace(
            run,
            sidecars=self._find_image_sidecars(file, volume),
            metadata=self._metadata,
            volume=volume.path if volume and run.is_cifti else None,
            mask=None if denoiser and mask and not os.path.lexists(mask) else mask,
            confounds=self._find_confounds(file),
            denoised_by=denoiser,
        )

    def _find_image_sidecars(self, file: DataFile, volume: DataFile | None) -> tuple[Path, ...]:
        """CIFTI shares its volume's timing. Early fMRIPrep left timing to the raw dataset."""
        paths = self._files.find_inherited(volume.entities, "_bold.json") if volume else []
        paths += self._files.find_inherited(file.entities, "_bold.json", "_bold.dtseries.json")
        paths = paths or self._raw_files.find_inherited(
            get_acquisition(file.entities), "_bold.json"
        )
        return tuple(dict.fromkeys(paths))

    def _find_matching_volume(self, cifti: DataFile) -> DataFile | None:
        """Find the same scan with the same ``desc`` in an MNI152 space, ignoring the filters."""
        ending = f"_desc-{cifti.entities.get('desc', 'preproc')}_bold"
        paths = self._files.find_for_scan(cifti.entities, *(ending + e for e in VOLUME_EXTENSIONS))
        files = (DataFile(path, parse_entities(path)) for path in paths)
        if not (volumes := [file for file in files if is_mni152_space(file.space)]):
            return None
        space = select_default_space(volumes, prefers_cifti=False)
        return select_best_variant([file for file in volumes if file.space == space])

    def _find_confounds(self, bold: DataFile) -> Path:
        entities = get_acquisition(bold.entities) | {"desc": "confounds"}
        endings = ("_desc-confounds_timeseries.tsv", "_desc-confounds_regressors.tsv")
        path = self._files.find_most_specific(entities, *endings)
        if path and set(entities) - set(parse_entities(path)) <= {"part", "echo"}:
            return path  # Confounds are never inherited.
        return bold.path.with_name(f"{format_entities(entities)}_timeseries.tsv")

    def _complete_series_run(self, run: Run, file: DataFile) -> Run:
        """XCP-D stores metadata in the denoised image's sidecar, and dummy counts in a QC table."""

        def is_same_variant(entities: Entities) -> bool:
            hashes = entities.get("hash"), file.entities.get("hash")
            return get_space(entities) == run.space and (hashes[0] == hashes[1] or None in hashes)

        def find_variant_files(*endings: str) -> list[Path]:
            paths = self._files.find_for_scan(run.entities, *endings)
            return [path for path in paths if is_same_variant(parse_entities(path))]

        image_sidecars = find_variant_files(
            "_desc-denoised_bold.json", "_desc-denoised_bold.dtseries.json"
        )
        if self._is_statecast_output:  # Its sidecars are complete; broadband series are unfiltered.
            image_sidecars = []
        raw_images = self._raw_files.find_for_scan(
            run.entities, *(f"_bold{e}" for e in VOLUME_EXTENSIONS)
        )
        return replace(
            run,
            atlas=get_atlas(file.entities),
            sidecars=(
                *image_sidecars,
                *self._files.find_inherited(file.entities, "_timeseries.json"),
            ),
            outliers=self._files.find_most_specific(file.entities, "_outliers.tsv"),
            metadata=self._timing.read_slice_timing(run.entities) if run.events else {},
            quality=next(iter(find_variant_files("_qc.tsv", "_qc.csv")), None),
            raw=raw_images[0] if raw_images and self.raw_root else None,
        )


def get_echo_group(entities: Entities) -> frozenset[tuple[str, str]]:
    """Return the key that all echoes of the scan with ``entities`` share."""
    return normalise_entities(
        {key: value for key, value in get_acquisition(entities).items() if key != "echo"}
    )


def _find_mask(bold: DataFile) -> Path:
    """Return the mask in the run's space. One without ``space-`` is native, and no substitute."""
    name = format_entities({**bold.entities, "desc": "brain"})
    paths = [bold.path.with_name(f"{name}_mask{extension}") for extension in VOLUME_EXTENSIONS]
    return next((path for path in paths if path.exists()), paths[0])


def _get_denoiser(entities: Entities) -> str | None:
    desc = entities.get("desc", "")
    return desc if "AROMA" in desc or "denoised" in desc.lower() else None


def _drop_concatenated_runs(files: list[DataFile]) -> list[DataFile]:
    """XCP-D's ``--combine-runs`` repeats the runs in a file without ``run`` and ``dir``."""
    scans = [get_acquisition(file.entities) for file in files]
    concatenated_scans = {
        normalise_entities({key: value for key, value in scan.items() if key not in ("run", "dir")})
        for scan in scans
        if {"run", "dir"} & set(scan)
    }
    duplicates = {
        file.path
        for file, scan in zip(files, scans, strict=True)
        if normalise_entities(scan) in concatenated_scans
    }
    if duplicates:
        logger.info(
            "Not used, as they join other runs: %s.",
            format_list(sorted(p.name for p in duplicates), 2),
        )
    return [file for file in files if file.path not in duplicates]
