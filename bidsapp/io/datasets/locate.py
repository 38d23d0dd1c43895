"""Locating the preprocessed dataset and its raw dataset from the command-line paths."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from bidsapp.errors import DataError, MissingInputError, UsageError, format_list
from bidsapp.io import hcp
from bidsapp.io.datasets.description import is_statecast_output, read_description
from bidsapp.io.entities import Entities, get_acquisition, parse_entities
from bidsapp.settings import Settings

_IMAGE_GLOBS = (
    "*_desc-preproc_bold.nii*",
    "*_space-fsLR_*[0-9]k_bold.dtseries.nii",
    "*AROMA*_bold.nii*",
)
_LEGACY_FMRIPREP_GLOBS = ("*_bold_*preproc.nii*",)
_MINIMAL_FMRIPREP_GLOBS = ("*_desc-hmc_boldref.nii*", "*_desc-coreg_boldref.nii*")
_TIME_SERIES_GLOBS = ("*_atlas-*_timeseries.tsv", "*_seg-*_timeseries.tsv")


def find_root(settings: Settings) -> Path:
    """Return the root of the preprocessed images, time series or raw scans, for ``settings``.

    That is the order of preference.
    """
    selection = settings.selection
    for directory in (settings.bids_dir, selection.derivatives, selection.raw_dir):
        if directory is not None and not directory.is_dir():
            raise MissingInputError(
                f"{directory} is not a directory. Check the path and, in a container, its mount."
            )
    root = selection.derivatives or settings.bids_dir
    if not (has_bold_images(root) or _has_time_series(root) or is_hcp(root)):
        root = _find_nested_root(root, accepts_raw=not selection.derivatives)
    if settings.output_dir in (root, settings.bids_dir):
        raise UsageError(
            f"The output directory {settings.output_dir} is the input dataset. Choose another, "
            f"such as {settings.bids_dir / 'derivatives' / 'statecast'}."
        )
    return root


def is_hcp(root: Path) -> bool:
    """Return whether ``root`` contains subjects in HCP's layout."""
    return any(root.glob(f"*/{hcp.RESULTS}"))


def has_bold_images(root: Path) -> bool:
    """Return whether ``root`` contains preprocessed BOLD images in BIDS layout."""
    return _has_func_files(root, _IMAGE_GLOBS)


def is_raw(root: Path) -> bool:
    """Return whether ``root`` has raw BOLD images, and no preprocessed ones or time series."""
    if has_bold_images(root) or _has_time_series(root) or is_hcp(root):
        return False
    paths = _find_func_files(root, ("sub-*_bold.nii", "sub-*_bold.nii.gz"))
    return any(is_raw_image(parse_entities(path)) for path in paths)


def is_raw_image(entities: Entities) -> bool:
    """Return whether ``entities`` are those of a magnitude image that is no derivative."""
    return get_acquisition(entities) == entities and entities.get("part", "mag") == "mag"


def find_raw_root(root: Path, settings: Settings) -> Path | None:
    """Return the raw dataset of ``root``, which has the events and ``participants.tsv``, or None.

    The paths in ``settings`` take precedence over the dataset's link and its parent directories.
    """
    link = (read_description(root).get("DatasetLinks") or {}).get("raw")
    candidates = [
        settings.selection.raw_dir,
        settings.bids_dir,
        root / str(link).removeprefix("file://") if link else None,
        *(path.parent for path in (root, *root.parents[:2]) if path.name == "derivatives"),
        root / "sourcedata" / "raw",
    ]
    for path in candidates:
        if path is not None and path.resolve() != root.resolve() and _is_dataset(path):
            return path.resolve()
    return settings.selection.raw_dir


def _find_nested_root(start: Path, accepts_raw: bool) -> Path:
    patterns = ("*", "derivatives/*", "*/fmriprep", "derivatives/*/fmriprep")
    directories = sorted({path for pattern in patterns for path in start.glob(f"{pattern}/")})
    directories = [path for path in directories if not path.name.startswith(("sub-", "."))]
    for has_data in (has_bold_images, is_hcp, _has_time_series):
        matches = [path for path in directories if has_data(path) and not is_statecast_output(path)]
        if len(matches) > 1:
            raise UsageError(f"Several datasets fit: {format_list(matches)}. Name one with -d.")
        if matches:
            return matches[0]
    for path in (start, *directories):
        _reject_unusable_fmriprep(path)
    if accepts_raw and is_raw(start):
        return start
    if (start / hcp.RESULTS).is_dir():
        raise UsageError(
            f"{start} is one HCP subject. Give its parent directory, and --participant-label."
        )
    raise MissingInputError(
        f"{start} holds neither fMRIPrep's *_desc-preproc_bold.nii.gz, nor HCP subjects, nor "
        "parcel *_timeseries.tsv files. Name their directory with -d, or give a raw dataset with "
        "sub-*/func/*_bold.nii.gz as BIDS_DIR, without -d."
    )


def _reject_unusable_fmriprep(root: Path) -> None:
    if _has_func_files(root, _LEGACY_FMRIPREP_GLOBS):
        version = (read_description(root).get("PipelineDescription") or {}).get("Version")
        raise DataError(
            f"{root} is from fMRIPrep {version or '1.1 or earlier'}, which named its files and "
            "confounds otherwise. Run fMRIPrep 1.2 or later."
        )
    if _has_func_files(root, _MINIMAL_FMRIPREP_GLOBS) and not is_statecast_output(root):
        raise MissingInputError(
            f"{root} has no preprocessed BOLD and no confounds, as after fMRIPrep's --level "
            "minimal or resampling. Run fMRIPrep again with --level full."
        )


def _has_time_series(root: Path) -> bool:
    return _has_func_files(root, _TIME_SERIES_GLOBS)


def _has_func_files(root: Path, patterns: tuple[str, ...]) -> bool:
    return any(_find_func_files(root, patterns))


def _find_func_files(root: Path, patterns: tuple[str, ...]) -> Iterator[Path]:
    for parent, name in product(("sub-*/func", "sub-*/ses-*/func"), patterns):
        yield from root.glob(f"{parent}/{name}")


def _is_dataset(root: Path) -> bool:
    return any(root.glob("sub-*/")) or any(root.glob("*_events.tsv"))
