"""Runs and maps in the HCP Young Adult tree: ``<subject>/MNINonLinear/Results/<run>/``."""

import logging
import os
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from pathlib import Path

from bidsapp.errors import DataError, format_list, prefix_errors
from bidsapp.io import files, hcp
from bidsapp.io.datasets import filters
from bidsapp.io.datasets.records import CIFTI_SPACE, DataFile, Run, StatMap
from bidsapp.io.entities import Entities, get_acquisition, to_distinct_labels
from bidsapp.settings import Settings

logger = logging.getLogger(__name__)

_RUN_PATTERN = re.compile(r"(?:rfMRI_REST(?P<run>[12])|tfMRI_(?P<task>[A-Z]+))_(?P<dir>LR|RL)")
_UNSUPPORTED_RUN_PATTERN = re.compile(r"[rt]fMRI_\w+_(AP|PA)")
_FILE_PATTERN = re.compile(
    r"(?P<atlas>_Atlas(?P<all>_MSMAll)?)?((_hp\d+)?(?P<clean>_clean)(?P<tclean>_rclean_tclean)?)?"
    r"(?P<extension>\.nii\.gz|\.dtseries\.nii)"
)
_MASK_NAMES = ("brainmask_fs.2.nii.gz", "brainmask_fs.2.0.nii.gz", "brainmask_fs.nii.gz")


class HcpTree:
    """The files of the HCP dataset at ``root`` that ``settings`` select, with BIDS entities.

    For example, ``rfMRI_REST1_LR`` is ``task-rest_dir-LR_run-1``.
    """

    has_images = True
    prefers_cifti = True  # The supplied z-maps, and some releases' cleaned runs, are CIFTI only.

    def __init__(self, root: Path, settings: Settings) -> None:
        self.root, self.raw_root = root, settings.selection.raw_dir
        self._selection, requested = settings.selection, settings.selection.participant_label
        available = [path.parents[1].name for path in root.glob(f"[!.]*/{hcp.RESULTS}")]
        filters.check_subjects(root, requested, available)
        self._subjects = sorted(set(requested or available))

    def find_run_files(self) -> list[DataFile]:
        """Return the run files that satisfy the filters, regardless of case and leading zeros."""
        run_filters = filters.read_filters(self._selection)
        self._report_unsupported_runs(is_fatal=not self._all_files)
        return filters.select_files(self._all_files, run_filters, self.root, exact=False)

    def list_scans(self) -> list[Entities]:
        """Return the acquisition entities of every run file, regardless of the filters."""
        return [get_acquisition(file.entities) for file in self._all_files]

    @cached_property
    def _run_directories(self) -> list[tuple[str, Path]]:
        results = ((subject, self.root / subject / hcp.RESULTS) for subject in self._subjects)
        return [(subject, path) for subject, parent in results for path in sorted(parent.iterdir())]

    @cached_property
    def _all_files(self) -> list[DataFile]:
        return [file for pair in self._run_directories for file in _find_variants(*pair)]

    def _report_unsupported_runs(self, is_fatal: bool) -> None:
        run_names = sorted(
            {
                path.name
                for _, path in self._run_directories
                if _UNSUPPORTED_RUN_PATTERN.fullmatch(path.name)
            }
        )
        message = (
            f"{self.root} has the runs {format_list(run_names, 4)}, which are not read: only those "
            "of HCP Young Adult at 3 T, in the directions LR and RL, have a known repetition time."
        )
        if run_names and is_fatal:
            raise DataError(f"{message} Convert AP and PA runs to BIDS derivatives.")
        if run_names:
            logger.warning("%s", message)

    def build_run(self, file: DataFile) -> Run:
        """Return the run of ``file``, with its mask, motion, events and, for CIFTI, its volume."""
        directory, scan, desc = (
            file.path.parent,
            get_acquisition(file.entities),
            file.entities["desc"],
        )
        volumes = [
            variant.path
            for variant in _find_variants(scan["sub"], directory)
            if variant.space == hcp.SPACE and variant.entities["desc"] == desc
        ]
        masks = [
            parent / name for parent in (directory, directory.parents[1]) for name in _MASK_NAMES
        ]
        has_events = scan["task"] in hcp.CONDITIONS and (directory / hcp.EVENTS).is_dir()
        return Run(
            scan,
            file.path,
            file.space,
            metadata={"RepetitionTime": hcp.REPETITION_TIME},
            events=directory / hcp.EVENTS if has_events else None,
            contrasts=hcp.CONTRASTS.get(scan["task"], {}),
            mask=next((path for path in masks if os.path.lexists(path)), None),
            confounds=directory / hcp.MOTION,
            volume=volumes[0] if volumes and file.space == CIFTI_SPACE else None,
            registration=file.registration,
            denoised_by=None if desc == "preproc" else "ICA-FIX",
        )

    def find_statmaps(self) -> list[StatMap]:
        """Return the level-2 z-maps of the selected subjects and tasks, in both registrations."""
        task_filter = {"task": list(self._selection.task_id) or "*"}
        tasks = [
            task
            for task in hcp.CONDITIONS
            if filters.matches_filters({"task": task}, task_filter, exact=False)
        ]
        return [
            statmap
            for subject, task, registration in product(self._subjects, tasks, hcp.REGISTRATIONS)
            for statmap in self._find_z_maps(subject, task, registration)
        ]

    def _find_z_maps(self, subject: str, task: str, registration: str) -> Iterator[StatMap]:
        """Omit ``neg_A``, and B-A after A-B, which only negate another map."""
        if (directory := _find_level2_directory(self.root / subject, task, registration)) is None:
            return
        names = files.read_text(directory / hcp.CONTRAST_NAMES).split()
        with prefix_errors(directory / hcp.CONTRAST_NAMES):
            labels = to_distinct_labels(names)
        for number, name in enumerate(names, 1):
            path = directory / hcp.get_z_map_path(number)
            is_reversed = "-" in name and "-".join(name.split("-")[::-1]) in names[: number - 1]
            if not (name.startswith("neg_") or is_reversed) and os.path.lexists(path):
                entities = {"sub": subject, "task": task, "space": CIFTI_SPACE}
                yield StatMap(
                    entities | {"contrast": labels[name], "stat": "z"}, path, name, registration
                )


def _find_level2_directory(subject_directory: Path, task: str, registration: str) -> Path | None:
    """Prefer the most cleaned variant, as for runs. The name's suffix identifies the cleaning."""
    pattern = subject_directory / hcp.get_level2_directory(task, "*")
    paths = [
        path
        for path in pattern.parent.glob(f"{pattern.name}/")
        if ("MSMAll" in path.name) == (registration == "MSMAll")
        and (path / hcp.get_z_map_path(1).parts[0]).is_dir()
        and "level2vol" not in path.name
    ]
    return max(
        paths, key=lambda p: ("tclean" in p.name, "clean" in p.name, -len(p.name), p), default=None
    )


def _find_variants(subject: str, directory: Path) -> Iterator[DataFile]:
    """Yield a run's NIfTI and CIFTI files. 7 T runs and concatenated runs yield none."""
    if not (run_match := _RUN_PATTERN.fullmatch(directory.name)):
        return
    scan = {"sub": subject, "task": run_match["task"] or "rest", "dir": run_match["dir"]}
    scan |= {"run": run_match["run"]} if run_match["run"] else {}
    for path in sorted(directory.glob(f"{directory.name}*.nii*")):
        if match := _FILE_PATTERN.fullmatch(path.name.removeprefix(directory.name)):
            desc = "tclean" if match["tclean"] else "clean" if match["clean"] else "preproc"
            if match["extension"] == ".nii.gz" and not match["atlas"]:
                yield DataFile(path, scan | {"space": hcp.SPACE, "res": "2", "desc": desc})
            elif match["extension"] == ".dtseries.nii" and match["atlas"]:
                entities = scan | {"space": CIFTI_SPACE, "den": "91k", "desc": desc}
                yield DataFile(path, entities, "MSMAll" if match["all"] else "MSMSulc")
