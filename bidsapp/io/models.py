"""Model directories: ``model.json`` and plain arrays. Opening one never runs code."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp import __version__
from bidsapp.core.serialisation import decode, encode, stored_as
from bidsapp.core.space import Parcels, Space
from bidsapp.errors import DataError, MissingInputError, format_list
from bidsapp.io import files, migrations, parcel_tables, tables
from bidsapp.io.preprocessing_record import PreprocessingRecord
from bidsapp.io.spaces import space_from_arrays, space_to_arrays
from bidsapp.registry import ACTIVATION_MODELS, STATE_MODELS

FORMAT_VERSION = 7
"""Format 2 adds CIFTI and contrasts' names, and 5 the checksum. For 3 and 4, see ``migrations``.

Format 6 allows a model without preprocessing or without a task. Format 7 adds the training range,
the inner folds' scores, the parcel table, the interval and further learners of ``stack``, the
attention heads of ``geometric``, the decoder's further experts, and the whitening of ``hmm``.
"""

DESCRIPTION_NAME = "model.json"
PARCEL_TABLE_NAME = "parcels.tsv"
RANGE_PREFIX = "range."
"""Precedes the keys of the training range among the weights."""
_WEIGHTS_NAME = "weights.npz"
_CHECKSUM_KEY = "description_sha256"
_REQUIRED_KEYS = (
    "format_version",
    "model",
    "preprocessing",
    "training_sources",
    "details",
    "files",
)


@dataclass(frozen=True, kw_only=True)
class StateModelDetails:
    """What applying a state model needs. Times are in seconds, and ``task`` None is any task."""

    task: str | None
    repetition_time: float
    condition_column: str
    hemodynamic_lag: float
    parameters: dict[str, Any]
    step_version: int = 1

    def applies_to(self, task: str) -> bool:
        """Return whether the model labels runs of ``task``. A shared model's tasks are ``a+b``."""
        return self.task is None or task in (self.task, *self.task.split("+"))


@dataclass(frozen=True, kw_only=True)
class MapModelDetails:
    """What applying a rest-to-task model needs. ``targets`` has the fields of each ``Target``."""

    parameters: dict[str, Any]
    rest_tasks: list[str]
    targets: list[dict[str, Any]]
    step_version: int = 1


@dataclass(frozen=True, kw_only=True)
class ModelDescription[Details]:
    """The part of ``model.json`` that is determined before training."""

    name: str = stored_as("model")
    preprocessing: PreprocessingRecord | None
    """None if the model was saved from Python without it."""
    training_sources: list[str]
    """Digests of the training subjects' runs. Empty if they are unknown."""
    details: Details
    training_signatures: list[str] = field(default_factory=list)
    """Digests of those runs' data, which copies in other files share. Empty before format 7."""


@dataclass(frozen=True, kw_only=True)
class StoredModel[Details = Any](ModelDescription[Details]):
    """A verified model ``directory``. Its arrays are read on demand."""

    directory: Path
    format_version: int
    summary: dict[str, Any]
    """The estimator's training summary. Empty in early formats."""

    @property
    def description_path(self) -> Path:
        """The path of ``model.json``."""
        return self.directory / DESCRIPTION_NAME

    def read_arrays(self, *names: str) -> dict[str, np.ndarray]:
        """Return the arrays with these ``names``, without migration. Missing ones are omitted."""
        return files.read_arrays(self.directory / _WEIGHTS_NAME, names.__contains__)

    def read_prefixed_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays whose names start with ``prefix``, without migration."""
        return files.read_arrays(self.directory / _WEIGHTS_NAME, lambda key: key.startswith(prefix))

    def load_space(self) -> Space:
        """Return the model's space, without reading its weights."""
        arrays = self.read_prefixed_arrays("space_")
        with files.translate_read_errors(self.directory / _WEIGHTS_NAME, LookupError):
            return space_from_arrays(arrays)

    def is_positional(self, space: Space) -> bool:
        """Return whether the model, whose ``space`` this is, was fitted to unnamed columns."""
        return isinstance(space, Parcels) and space.is_unnamed and self.preprocessing is None

    def load_weights(self) -> tuple[dict[str, np.ndarray], Space]:
        """Return the estimator's arrays, migrated to the current format, and the model's space."""
        path = self.directory / _WEIGHTS_NAME
        arrays = files.read_arrays(path, lambda key: not key.startswith(RANGE_PREFIX))
        space = space_from_arrays(arrays)
        migrations.upgrade_arrays(self.name, self.format_version, arrays, space)
        return arrays, space


def list_model_files(directory: Path, attachments: Collection[str], space: Space) -> list[Path]:
    """Return the files that ``write_model`` writes into ``directory``, the description last.

    They depend on the ``attachments`` and the ``space``.
    """
    table = [PARCEL_TABLE_NAME] * _needs_parcel_table(space, attachments)
    return [directory / name for name in (_WEIGHTS_NAME, *attachments, *table, DESCRIPTION_NAME)]


def _needs_parcel_table(space: Space, attachments: Collection[str]) -> bool:
    """Attachments, if there are any, include the table."""
    if attachments or not isinstance(space, Parcels):
        return False
    return space.hemispheres is not None or space.networks is not None


def write_model(
    directory: Path,
    description: ModelDescription,
    summary: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    space: Space,
    attachments: Mapping[str, Path],
) -> None:
    """Write a self-contained model ``directory``, whose bytes depend on the arguments alone.

    ``description`` and ``summary`` go into ``model.json``, and ``arrays`` with their ``space`` into
    ``weights.npz``. ``attachments`` are files to copy, by their new names. Without them, parcels
    with annotations are also written as a table.
    """
    files.write_arrays(directory / _WEIGHTS_NAME, {**arrays, **space_to_arrays(space)})
    for name, source in attachments.items():
        files.copy_file(source, directory / name)
    if isinstance(space, Parcels) and _needs_parcel_table(space, attachments):
        tables.write_table(directory / PARCEL_TABLE_NAME, parcel_tables.to_table(space))
    paths = list_model_files(directory, attachments, space)[:-1]
    checksums = {path.name: _hash_file(path) for path in paths}
    content = {"format_version": FORMAT_VERSION, "statecast_version": __version__}
    content |= encode(description)
    stored = files.to_json_value(content | {"summary": summary, "files": checksums})
    stored[_CHECKSUM_KEY] = _compute_metadata_checksum(stored)
    files.write_json(directory / DESCRIPTION_NAME, stored)


def find_attachments(model: StoredModel) -> dict[str, Path]:
    """Return the atlas, parcel table and mask files of ``model`` by name."""
    names = files.read_json(model.description_path)["files"]
    return {name: model.directory / name for name in names if name != _WEIGHTS_NAME}


def open_model(directory: Path) -> StoredModel:
    """Read the description of the model in ``directory``, and verify the checksums of its files.

    Raises ``DataError`` if a file is damaged, or the format is newer than this release.
    """
    with files.translate_read_errors(directory):
        stats = (path.stat() for path in sorted(directory.iterdir()) if path.exists())
        fingerprint = tuple((stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in stats)
    return _read_model(directory, fingerprint)


@lru_cache(maxsize=64)
def _read_model(directory: Path, fingerprint: object) -> StoredModel:
    """Cached by ``fingerprint``: a model is opened for each subject, and can be hundreds of MB."""
    path = directory / DESCRIPTION_NAME
    stored = files.read_json(path)
    if any(key not in stored for key in _REQUIRED_KEYS):
        raise DataError(f"{path} does not describe a statecast model. Copy the directory again.")
    version, name = stored["format_version"], stored["model"]
    if version not in range(1, FORMAT_VERSION + 1) or name not in (
        *STATE_MODELS,
        *ACTIVATION_MODELS,
    ):
        raise DataError(
            f"{directory} was written by statecast {stored.get('statecast_version')} in a format "
            f"that {__version__} cannot read. Upgrade statecast."
        )
    with files.translate_read_errors(path, LookupError, TypeError, AttributeError):
        _verify_checksums(directory, stored)
        migrations.upgrade_description(stored)
        details_type = StateModelDetails if name in STATE_MODELS else MapModelDetails
        stored |= {"details": decode(details_type, stored["details"]), "directory": directory}
        if stored["preprocessing"] is not None:
            stored["preprocessing"] = decode(PreprocessingRecord, stored["preprocessing"])
        return decode(StoredModel, {"summary": {}} | stored)


def find_models(path: Path) -> list[StoredModel]:
    """Open the model in the directory ``path``, or else the models in its subdirectories.

    Raises ``MissingInputError`` if there is none, and ``DataError`` if a subdirectory lacks one.
    """
    descriptions = [*path.glob(DESCRIPTION_NAME)] or sorted(path.glob(f"*/{DESCRIPTION_NAME}"))
    if not (directories := [description.parent for description in descriptions]):
        raise MissingInputError(
            f"{path} holds no {DESCRIPTION_NAME}. Give --model the directory group/models of a "
            "finished group level, or one of its subdirectories."
        )
    if directories != [path] and (incomplete := set(path.glob("[!.]*/")) - set(directories)):
        raise DataError(
            f"{format_list(sorted(incomplete))} has no {DESCRIPTION_NAME}, as after an interrupted "
            "copy. Copy it again, or remove it."
        )
    return list(map(open_model, directories))


def _verify_checksums(directory: Path, stored: dict[str, Any]) -> None:
    """Removes the description's checksum from ``stored``. It is optional before format 5."""
    for name in dict.fromkeys([_WEIGHTS_NAME, *stored["files"]]):
        if _hash_file(directory / name) != stored["files"][name]:
            raise _create_checksum_error(directory / name)
    has_checksum = _CHECKSUM_KEY in stored or stored["format_version"] >= 5
    if has_checksum and stored.pop(_CHECKSUM_KEY, None) != _compute_metadata_checksum(stored):
        raise _create_checksum_error(directory / DESCRIPTION_NAME)


def _create_checksum_error(path: Path) -> DataError:
    return DataError(f"{path} is damaged or was altered. Copy the directory again.")


def _compute_metadata_checksum(description: Mapping[str, Any]) -> str:
    """Hashes the parsed content, so that line endings and indentation do not affect it."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def _hash_file(path: Path) -> str:
    with files.translate_read_errors(path), path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
