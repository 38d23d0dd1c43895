"""Selecting one file per scan where a dataset has several spaces, resolutions or atlases."""

from collections.abc import Sequence
from typing import NamedTuple

from bidsapp.core.grouping import group_by_key
from bidsapp.errors import EmptySelectionError, UsageError, format_list
from bidsapp.io import hcp, images
from bidsapp.io.datasets.records import CIFTI_SPACE, DataFile, Run, StatMap
from bidsapp.io.entities import Entities, get_acquisition, get_space, normalise_entities
from bidsapp.io.template import is_mni152_space

_PREFERRED_SPACES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")
_FIX_VERSIONS = ("tclean", "clean")


class VariantSelection(NamedTuple):
    """The selected file of each scan, and the scans that lack the requested variant."""

    selected: list[DataFile]
    unmatched: list[DataFile]
    """One file of each scan that has no file in the selected variant."""


def get_atlas(entities: Entities) -> str | None:
    """Return the ``atlas`` or ``seg`` label in ``entities``, or None."""
    return entities.get("atlas") or entities.get("seg")


def group_by_scan(files: Sequence[DataFile]) -> list[list[DataFile]]:
    """Group ``files`` by the scan that they derive from."""
    return list(group_by_key(files, _get_scan_key).values())


def matches_run_space(statmap: StatMap, run: Run) -> bool:
    """Return whether ``statmap`` has the format, space, registration and atlas of ``run``.

    Only file names are compared.
    """
    same_format = images.get_space_type(statmap.path) is images.get_space_type(run.data)
    same_space = run.space is None or get_space(statmap.entities) in (None, run.space)
    same_space &= statmap.registration == run.registration
    return same_format and same_space and get_atlas(statmap.entities) in (None, run.atlas)


def split_space(requested: str) -> tuple[str, list[str]]:
    """Split the ``requested`` ``--space`` into the space with its cohort, and other entities."""
    space, *modifiers = requested.split(":")
    cohorts = [part for part in modifiers if part.startswith("cohort-")]
    return "_".join([space, *cohorts]), [part for part in modifiers if part not in cohorts]


def select_default_space(
    files: Sequence[DataFile], prefers_cifti: bool, atlas_space: str | None = None
) -> str:
    """Return the preferred space among ``files``, without its cohort.

    The order is: CIFTI if ``prefers_cifti``, else ``atlas_space`` if all scans have it; the two
    standard templates; other MNI152 templates; CIFTI; other named spaces; native space.
    """
    in_atlas_space = [
        f for f in files if f.space == atlas_space and "AROMA" not in f.entities.get("desc", "")
    ]
    if (
        atlas_space
        and not prefers_cifti
        and len(group_by_scan(in_atlas_space)) == len(group_by_scan(files))
    ):
        return atlas_space

    def rank_file(file: DataFile) -> tuple[bool, ...]:
        space, is_cifti = file.space, file.space == CIFTI_SPACE
        primary_keys = "AROMA" in file.entities.get("desc", ""), not (prefers_cifti and is_cifti)
        return (
            *primary_keys,
            space not in _PREFERRED_SPACES,
            not is_mni152_space(space),
            not is_cifti,
            not space,
        )

    return min(files, key=lambda file: (rank_file(file), file.space)).space.partition("_")[0]


def select_variants(files: Sequence[DataFile], space: str, atlas: str | None) -> VariantSelection:
    """Select one of ``files`` per scan, all in ``space``, on ``atlas`` and in one registration.

    ``space`` may have further entities, as in ``MNI152NLin6Asym:res-2`` or ``fsLR:reg-MSMAll``.
    """
    matches = _filter_by_registration(_filter_by_space(_filter_by_atlas(files, atlas), space))
    matched_scans = set(map(_get_scan_key, matches))
    unmatched = [
        variants[0]
        for variants in group_by_scan(files)
        if _get_scan_key(variants[0]) not in matched_scans
    ]
    return VariantSelection(
        [select_best_variant(variants) for variants in group_by_scan(matches)], unmatched
    )


def select_best_variant(files: Sequence[DataFile]) -> DataFile:
    """Return the preferred one of a scan's ``files``, or raise ``UsageError`` on a tie.

    FIX-cleaned comes before uncleaned, and then 2 mm or 91k before the native resolution.
    """

    def rank_file(file: DataFile) -> tuple[int | str, ...]:
        desc, resolution = file.entities.get("desc"), file.entities.get("res", "").lstrip("0")
        desc_order = (*_FIX_VERSIONS, None, "preproc")
        desc_rank = desc_order.index(desc) if desc in desc_order else len(desc_order)
        return desc_rank, resolution != "2", resolution, file.entities.get("den") != "91k"

    best_rank = min(map(rank_file, files))
    if len(ties := [file for file in files if rank_file(file) == best_rank]) > 1:
        raise UsageError(
            f"{format_list(file.path.name for file in ties)} are versions of one scan. "
            'Choose with --bids-filter-file, such as {"bold": {"desc": "..."}}.'
        )
    return ties[0]


def _get_scan_key(file: DataFile) -> frozenset[tuple[str, str]]:
    return normalise_entities(get_acquisition(file.entities))


def _filter_by_atlas(files: Sequence[DataFile], atlas: str | None) -> list[DataFile]:
    available = sorted({name for file in files if (name := get_atlas(file.entities))})
    if atlas is None and len(available) > 1:
        raise UsageError(
            f"The dataset has the atlases {format_list(available, 20)}. Choose with --atlas."
        )
    if atlas is not None and atlas not in available:
        raise EmptySelectionError(
            f"The time series are on the atlas {format_list(available, 20)}, not on {atlas}."
        )
    return [file for file in files if atlas in (None, get_atlas(file.entities))]


def _filter_by_space(files: Sequence[DataFile], requested: str) -> list[DataFile]:
    space, modifiers = split_space(requested)
    cohorts = sorted({file.space for file in files if file.space.startswith(f"{space}_")})
    if len(cohorts) > 1:
        raise UsageError(
            f"The runs are in {format_list(cohorts).replace('_', ':')}, and each cohort is a "
            "template of its own. Choose one with --space, and its subjects with "
            "--participant-label."
        )
    space = cohorts[0] if cohorts else space
    expected = {
        key: value.lstrip("0") for key, _, value in (part.partition("-") for part in modifiers)
    }
    matches = [
        file
        for file in files
        if file.space == space
        and all(
            _get_modifiers(file).get(key, "").lstrip("0") == value
            for key, value in expected.items()
        )
    ]
    if not matches:
        spaces = format_list(sorted(filter(None, map(_format_space, files))))
        raise EmptySelectionError(f"No run is in the space {requested}. The dataset has: {spaces}.")
    return matches


def _get_modifiers(file: DataFile) -> dict[str, str]:
    modifiers = {key: file.entities.get(key) for key in ("res", "den")}
    if file.space == CIFTI_SPACE:  # fMRIPrep, like MSMSulc, aligns by folding alone.
        modifiers["reg"] = file.registration or "MSMSulc"
    return {key: value for key, value in modifiers.items() if value}


def _format_space(file: DataFile) -> str:
    return ":".join(
        [
            file.space.replace("_", ":"),
            *(f"{key}-{value}" for key, value in _get_modifiers(file).items()),
        ]
    )


def _filter_by_registration(files: list[DataFile]) -> list[DataFile]:
    """Keep the registration that most scans have, and MSMAll on a tie."""
    groups = [[file for file in files if file.registration == name] for name in hcp.REGISTRATIONS]
    return max(groups, key=lambda group: len(group_by_scan(group))) or files
