"""The records that discovery returns. They hold paths only; the steps read the files."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bidsapp.core.grouping import group_by_key
from bidsapp.errors import StatecastError
from bidsapp.io.entities import Entities, format_entities, get_pooled_entities, get_space

CIFTI_SPACE = "fsLR"


@dataclass(frozen=True)
class DataFile:
    """A BOLD image, time series or map, with its entities. A scan may have several variants."""

    path: Path
    entities: Entities
    registration: str | None = None
    """HCP's surface registration: MSMAll or MSMSulc."""

    @property
    def space(self) -> str:
        """The space with its cohort, or "" if the name has none."""
        return get_space(self.entities) or ""


@dataclass(frozen=True)
class Echo:
    """The raw image of one echo at ``path``, and its ``sidecars``, the most general first."""

    path: Path
    sidecars: tuple[Path, ...]


@dataclass(frozen=True)
class RawFiles:
    """The images from which a raw run is preprocessed. A single-echo run has one of ``echoes``."""

    echoes: tuple[Echo, ...]
    sbref: Path | None
    t1w: Path | None
    has_field_maps: bool


@dataclass(frozen=True)
class RunTransforms:
    """The files of the transforms from the template to each volume of a raw run, in that order."""

    warp: Path
    coregistration: Path | None
    motion: Path
    summary: Mapping[str, Any]
    """How they were estimated, for the reports."""


@dataclass(frozen=True)
class Run:
    """One scan: a BOLD image with its associated files, or a table of parcel time series."""

    entities: Entities
    """The acquisition entities: ``sub``, ``ses``, ``task``, ``run`` and so on."""
    data: Path
    space: str | None = None
    atlas: str | None = None
    """Set for time series only."""
    sidecars: tuple[Path, ...] = ()
    """From the most general to the most specific."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Dataset-level metadata. Sidecars override it."""
    events: Path | None = None
    """A BIDS events file, or HCP's ``EVs`` directory."""
    contrasts: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Default contrasts, as weights by name, in addition to each condition against baseline."""

    volume: Path | None = None
    """For CIFTI, the same scan as a volume, for AROMA's edge and CSF features."""
    mask: Path | None = None
    """The volume's brain mask. None selects the template's."""
    confounds: Path | None = None
    """For an image, ``mask`` and ``confounds`` are the expected paths, even if missing."""
    registration: str | None = None
    denoised_by: str | None = None
    """The ICA denoising that the image has already had, if any."""
    labels: Path | None = None
    """The AROMA metrics table that the user passed for this run."""

    outliers: Path | None = None
    quality: Path | None = None
    raw: Path | None = None
    """``outliers``, ``quality`` and ``raw`` identify the volumes that another tool removed."""

    raw_files: RawFiles | None = None
    """Set if ``data`` is a raw image. ``space`` is then the one that it will be resampled to."""
    transforms: RunTransforms | None = None
    """A raw run gets these, its ``mask`` and its ``confounds`` from its preprocessing."""

    error: StatecastError | None = None
    """Why the run is unusable. Its job raises this, so that other runs continue."""

    @property
    def subject(self) -> str:
        """The subject's label, without ``sub-``."""
        return self.entities["sub"]

    @property
    def task(self) -> str:
        """The task's label."""
        return self.entities["task"]

    @property
    def name(self) -> str:
        """The acquisition entities, as in ``sub-01_task-rest_run-1``."""
        return format_entities(self.entities)

    @property
    def is_image(self) -> bool:
        """Whether the data is a BOLD image, rather than parcel time series."""
        return self.atlas is None

    @property
    def is_cifti(self) -> bool:
        """Whether the data is a CIFTI image."""
        return self.is_image and self.space == CIFTI_SPACE

    @property
    def is_native(self) -> bool:
        """Whether the image is in native space, where voxels do not correspond across subjects."""
        return self.is_image and self.space in (None, "T1w", "T2w", "anat", "func", "individual")

    def list_files(self) -> list[Path]:
        """Return the paths of the run's files that exist."""
        paths = [self.data, self.volume, self.mask, self.confounds, self.outliers, self.quality]
        paths += [self.events, *self.sidecars]
        if raw := self.raw_files:
            paths += [*(echo.path for echo in raw.echoes[1:]), raw.sbref, raw.t1w]
        if transforms := self.transforms:
            paths += [transforms.warp, transforms.coregistration, transforms.motion]
        return [path for path in paths if path is not None and path.exists()]


@dataclass(frozen=True, order=True)
class Target:
    """A task map that a model predicts, by its BIDS labels. The field names are stored keys."""

    task: str
    contrast: str
    stat: str
    name: str = field(default="", compare=False)
    """The contrast's name before it became a label, where that is known."""


@dataclass(frozen=True)
class StatMap:
    """A task map that the input dataset supplies."""

    entities: Entities
    path: Path
    name: str = ""
    registration: str | None = None

    @property
    def target(self) -> Target:
        """The task, contrast and statistic of the map."""
        return Target(
            self.entities["task"], self.entities["contrast"], self.entities["stat"], self.name
        )


@dataclass(frozen=True)
class Dataset:
    """The selected runs and task maps of an input dataset, in one space."""

    root: Path
    raw_root: Path | None
    runs: tuple[Run, ...]
    statmaps: tuple[StatMap, ...]
    scan_names: frozenset[str] = frozenset()
    """The names of all runs of the selected subjects, regardless of the other filters."""

    @property
    def subjects(self) -> list[str]:
        """The sorted labels of the subjects that have runs."""
        return sorted({run.subject for run in self.runs})


def group_by_subject_and_task(runs: Iterable[Run]) -> Iterator[tuple[dict[str, str], list[Run]]]:
    """Yield the entities of each set of pooled z-maps, and the ``runs`` that contribute to it."""
    for (_, task), task_runs in group_by_key(runs, lambda run: (run.subject, run.task)).items():
        yield get_pooled_entities([run.entities for run in task_runs]) | {"task": task}, task_runs
