"""Building, comparing and adopting the preprocessing record that job records and models store."""

import re
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from bidsapp.core.data import Parcellation
from bidsapp.core.serialisation import decode, encode
from bidsapp.errors import MissingInputError, UsageError
from bidsapp.io import atlases, files
from bidsapp.io.datasets.records import CIFTI_SPACE, Run
from bidsapp.io.datasets.variants import split_space
from bidsapp.io.files import compute_digest
from bidsapp.io.models import StoredModel
from bidsapp.io.preprocessing_record import IMAGES, TIME_SERIES, PreprocessingRecord
from bidsapp.settings import Preprocessing, Settings
from bidsapp.workflows.participant.outputs import get_atlas_specs

MASK_FILES = ("mask_csf.nii.gz", "mask_edge.nii.gz", "mask_out.nii.gz")

_TIME_SERIES_OVERRIDES = {
    "denoising_method": "none",
    "ica_dimensionality": None,
    "aroma_masks": None,
    "confounds": ["none"],
    "fd_thresh": None,
    "motion_filter": None,
    "min_coverage": None,
}
"""Time series count as denoised, so their record has these values regardless of the options."""


def build_preprocessing_record(
    options: Preprocessing, run: Run, atlas: Parcellation | str
) -> PreprocessingRecord:
    """Return the record of ``options`` for runs like ``run``, with digests in place of paths.

    For time series, ``atlas`` is only a name.
    """
    values = asdict(options) | {"space": run.space}
    if run.registration == "MSMAll":
        values["registration"] = run.registration
    if isinstance(atlas, str):
        values |= _TIME_SERIES_OVERRIDES
        values |= {"input": TIME_SERIES, "atlas": atlas, "atlas_digest": None}
    else:
        names_digest = compute_digest(repr(atlas.parcels.names).encode())
        values |= {"input": IMAGES, "atlas": atlas.name, "parcel_names_digest": names_digest}
        values["aroma_masks"] = _compute_mask_digests(options.aroma_masks)
        values["atlas_digest"] = atlases.compute_atlas_hash(atlas)
    return decode(PreprocessingRecord, files.to_json_value(values))


def format_space_option(preprocessing: PreprocessingRecord) -> str | None:
    """Return the value of ``--space`` that selects runs like those of ``preprocessing``."""
    space, registration = preprocessing.space, preprocessing.registration or "MSMSulc"
    return f"{space}:reg-{registration}" if _is_cifti(preprocessing) else space


def check_flags(settings: Settings, preprocessing: PreprocessingRecord, origin: str) -> None:
    """Raise ``UsageError`` if an explicit flag in ``settings`` contradicts ``preprocessing``.

    ``origin`` names the source of ``preprocessing`` in the message.
    """
    options, space = settings.preprocessing, settings.selection.space or ""
    requested, stored = files.to_json_value(asdict(options)), encode(preprocessing)
    requested["aroma_masks"] = _compute_mask_digests(options.aroma_masks)
    requested["space"] = split_space(space)[0]
    if requested["space"] == str(preprocessing.space).partition("_")[0]:  # Its only cohort.
        requested["space"] = preprocessing.space
    if registration := re.search(r":reg-\w+", space):
        requested["space"] += registration[0]
        stored["space"] = format_space_option(preprocessing)
    if not preprocessing.has_images:
        requested |= _TIME_SERIES_OVERRIDES
    elif atlases.is_atlas_file(requested["atlas"]):
        requested["atlas"] = atlases.compute_atlas_hash(atlases.load_atlas(requested["atlas"]))
        stored["atlas"] = preprocessing.atlas_digest
    check_agreement(settings, requested, stored, origin)


def check_agreement(
    settings: Settings, requested: Mapping[str, Any], stored: Mapping[str, Any], origin: str
) -> None:
    """Raise ``UsageError`` if ``requested`` and ``stored`` differ in an explicit option.

    ``settings`` lists the explicit options, and ``origin`` names the source of ``stored``.
    """
    for option in sorted(settings.explicit & requested.keys() & stored.keys()):
        if requested[option] != stored[option]:
            flag = "--" + option.replace("_", "-")
            raise UsageError(
                f"{flag} ({requested[option]}) conflicts with {origin} ({stored[option]}). "
                f"Leave {flag} out, or repeat the earlier steps with it."
            )


def adopt_model_settings(settings: Settings, model: StoredModel) -> Settings:
    """Return ``settings`` changed to preprocess new runs like the training runs of ``model``.

    Raises ``UsageError`` if an explicit flag contradicts the model.
    """
    preprocessing, table = model.preprocessing, settings.parcel_table
    assert preprocessing
    check_flags(settings, preprocessing, f"the model {model.directory}")
    values = {field.name: getattr(preprocessing, field.name) for field in fields(Preprocessing)}
    values = {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}
    values["aroma_masks"] = model.directory if preprocessing.aroma_masks else None
    if preprocessing.has_images:
        image, model_table = _get_atlas_paths(model.directory, preprocessing)
        values["atlas"], table = str(image), table or model_table
    qualifiers = split_space(settings.selection.space or "")[1]
    space = format_space_option(preprocessing)
    selection = replace(settings.selection, space=space and ":".join([space, *qualifiers]))
    options = Preprocessing(**values)
    return replace(settings, preprocessing=options, selection=selection, parcel_table=table)


def load_model_atlas(model: StoredModel) -> Parcellation | None:
    """Load the atlas in the directory of ``model``. None if it was trained on time series."""
    if not (model.preprocessing and model.preprocessing.has_images):
        return None
    image, table = _get_atlas_paths(model.directory, model.preprocessing)
    return atlases.load_atlas(str(image), table)


def list_model_attachments(
    output_dir: Path, preprocessing: PreprocessingRecord, aroma_masks: str | None
) -> dict[str, Path]:
    """Return the atlas and mask files that a model needs to repeat ``preprocessing``, by name.

    They are in ``output_dir``. If it has no copy of the masks, they are taken from the original
    directory ``aroma_masks``. Raises ``MissingInputError`` if a file has changed.
    """
    if not preprocessing.has_images:
        return {}
    paths = _get_atlas_paths(output_dir, preprocessing)
    if atlases.compute_atlas_hash(atlases.load_atlas(str(paths[0]))) != preprocessing.atlas_digest:
        raise MissingInputError(
            f"{paths[0]} is no longer the atlas of these runs. Run the participant level again."
        )
    if preprocessing.aroma_masks:
        directory = get_mask_directory(output_dir, preprocessing.aroma_masks)
        directory = directory if directory.is_dir() else Path(str(aroma_masks))
        if _compute_mask_digests(directory) != preprocessing.aroma_masks:
            raise MissingInputError(
                f"The masks in {directory} have changed. Run the participant level again."
            )
        paths += [directory / name for name in MASK_FILES]
    return {path.name: path for path in paths}


def get_mask_directory(output_dir: Path, digests: list[str]) -> Path:
    """Return the directory in ``output_dir`` for a copy of the ``--aroma-masks`` with ``digests``.

    Earlier releases made no copy.
    """
    return output_dir / "logs" / f"aroma-masks-{''.join(digest[:4] for digest in digests)}"


def _is_cifti(preprocessing: PreprocessingRecord) -> bool:
    return preprocessing.has_images and preprocessing.space == CIFTI_SPACE


def _get_atlas_paths(directory: Path, preprocessing: PreprocessingRecord) -> list[Path]:
    specs = get_atlas_specs(_is_cifti(preprocessing))
    return [directory / spec.template.format(atlas=preprocessing.atlas) for spec in specs]


def _compute_mask_digests(directory: Path | None) -> list[str] | None:
    if directory is None:
        return None
    return [files.compute_partial_hash(directory / name) for name in MASK_FILES]
