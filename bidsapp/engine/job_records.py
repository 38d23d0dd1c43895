"""Job records: the cache key, outputs and metadata of a finished job."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from bidsapp.core.serialisation import decode, encode
from bidsapp.errors import DataError, MissingInputError, StatecastError
from bidsapp.io import files
from bidsapp.io.checksums import Checksums, matches_checksum
from bidsapp.io.files import compute_digest
from bidsapp.io.output_specs import OutputSpec

FORMAT_VERSION = 1
FIGURE_ROLE = "figure"
RETAINED_ROLE = "retained"
"""The role of an earlier call's output that this call did not request, and that is still valid."""


class InputFile(NamedTuple):
    """A job's input: its file ``name``, and the ``digest`` of ``compute_partial_hash``."""

    name: str
    digest: str


class OutputFile(NamedTuple):
    """A job's output. ``path`` is relative to the dataset, and a figure's ``digest`` is empty."""

    role: str
    path: str
    digest: str


@dataclass(frozen=True)
class CacheKey:
    """What determines a job's outputs: the ``code`` version, ``settings`` and ``inputs``.

    ``fields`` fill the output name templates.
    """

    code: str
    settings: Mapping[str, Any]
    fields: Mapping[str, str]
    inputs: list[InputFile]


@dataclass(frozen=True)
class JobRecord[Metadata = Any]:
    """A finished job in the dataset at ``root``, with its ``cache_key`` and ``outputs``."""

    root: Path
    cache_key: CacheKey
    outputs: list[OutputFile]
    metadata: Metadata
    """What later steps need without opening the outputs. JSON until ``decode_metadata``."""
    output_errors: list[str] = field(default_factory=list)
    """Why some outputs were not written. The others are valid."""
    checksums: Checksums = field(default_factory=dict)
    """Whole-file checksums of the large inputs and outputs."""
    error: StatecastError | None = None
    """Set if the job failed on its input. Its dependants still run, and must check this."""

    def decode_metadata[Decoded](self, metadata_type: type[Decoded]) -> JobRecord[Decoded]:
        """Return this record with ``metadata_type``, whose context is the cache key."""
        record: JobRecord[Any] = self
        if isinstance(record.metadata, metadata_type):
            return record
        context = {**self.cache_key.settings, **self.cache_key.fields}
        try:
            return replace(record, metadata=decode(metadata_type, record.metadata, context))
        except ValueError as error:
            name = self.outputs[0].path if self.outputs else "a job"
            raise DataError(
                f"The job record of {name} in {self.root} is damaged ({error}). Delete it from "
                "the log directory, and run that level again."
            ) from None

    def get_paths(self, spec: OutputSpec) -> list[Path]:
        """Return the outputs of type ``spec``, in the order in which they were written."""
        return [self.root / output.path for output in self.outputs if output.role == spec.role]

    def get_path(self, spec: OutputSpec) -> Path:
        """Return the only output of type ``spec``."""
        (path,) = self.get_paths(spec)
        return path

    @property
    def input_names(self) -> list[str]:
        """The file names of the inputs."""
        return [file.name for file in self.cache_key.inputs]

    def has_all_outputs(self) -> bool:
        """Return whether every requested output exists."""
        requested = (output for output in self.outputs if output.role != RETAINED_ROLE)
        return all((self.root / output.path).is_file() for output in requested)

    def is_unedited(self, output: OutputFile) -> bool:
        """Return whether ``output`` is as it was written. Raises if it is missing."""
        path = self.root / output.path
        has_same_digest = compute_output_digest(path, output.role) == output.digest
        return has_same_digest and matches_checksum(path, self.checksums)

    def is_intact(self) -> bool:
        """Return whether every output exists, unedited."""
        try:
            return all(map(self.is_unedited, self.outputs))
        except MissingInputError:
            return False

    def has_inputs(self, paths: Iterable[Path]) -> bool:
        """Return whether all ``paths`` were inputs, with the content that they have now."""
        inputs = set(self.cache_key.inputs)
        return all(
            fingerprint_input(path) in inputs and matches_checksum(path, self.checksums)
            for path in paths
        )

    def compute_validity_key(self, ignored: Collection[str]) -> str:
        """Return a digest of the settings and inputs whose names are not in ``ignored``."""
        items = self.cache_key.settings.items()
        settings = {name: value for name, value in items if name not in ignored}
        inputs = [
            (name, digest, self.checksums.get(f"{name} {digest}", [])[2:])
            for name, digest in self.cache_key.inputs
            if name not in ignored
        ]
        return compute_digest(repr((settings, inputs)).encode())


def filter_by_output[M](records: Iterable[JobRecord[M]], *specs: OutputSpec) -> list[JobRecord[M]]:
    """Return the ``records`` that have an output of any of the ``specs``."""
    roles = {spec.role for spec in specs}
    return [record for record in records if any(file.role in roles for file in record.outputs)]


def decode_records[M](
    records: Iterable[JobRecord], spec: OutputSpec, metadata_type: type[M]
) -> list[JobRecord[M]]:
    """Return the ``records`` that have an output of type ``spec``, with ``metadata_type``."""
    return [record.decode_metadata(metadata_type) for record in filter_by_output(records, spec)]


def list_paths(records: Iterable[JobRecord], spec: OutputSpec) -> list[Path]:
    """Return the outputs of type ``spec`` of all ``records``."""
    return [path for record in records for path in record.get_paths(spec)]


def fingerprint_input(path: Path) -> InputFile:
    """Return the cache key's entry for the input at ``path``."""
    return InputFile(path.name, files.compute_partial_hash(path))


def compute_output_digest(path: Path, role: str) -> str:
    """Hash the output at ``path``, unless its ``role`` is a figure, which no job reads."""
    return "" if role == FIGURE_ROLE and path.exists() else files.compute_partial_hash(path)


def read_job_record(root: Path, path: Path) -> JobRecord | None:
    """Read the record at ``path``, relative to ``root``. None if it is missing or damaged.

    Raises ``DataError`` if it has an unknown format version.
    """
    try:
        stored = files.read_json(root / path)
    except DataError, MissingInputError:
        return None
    if (version := stored.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise DataError(
            f"{root / path} has the format version {version!r}, and this release reads "
            f"{FORMAT_VERSION}. Upgrade statecast, or choose another output directory."
        )
    try:
        inputs = [InputFile(*entry[:2]) for entry in stored["recipe"]["inputs"]]
        cache_key = decode(CacheKey, stored["recipe"] | {"inputs": inputs})
        outputs = [OutputFile(**entry) for entry in stored["outputs"]]
        checksums = stored.get("checksums", {})
        return JobRecord(root, cache_key, outputs, stored["facts"], stored["refusals"], checksums)
    except KeyError, TypeError, ValueError:
        return None


def write_job_record(path: Path, record: JobRecord) -> None:
    """Write ``record`` to ``path``. An input's third value is unused, and part of format 1."""
    inputs = [[*file, None] for file in record.cache_key.inputs]
    stored = {
        "format_version": FORMAT_VERSION,
        "recipe": encode(record.cache_key) | {"inputs": inputs},
        "outputs": [output._asdict() for output in record.outputs],
        "facts": encode_metadata(record.metadata),
        "refusals": record.output_errors,
        "checksums": record.checksums,
    }
    files.write_json(path, stored)


def encode_metadata(metadata: Any) -> dict[str, Any]:
    """Return ``metadata``, which is a dataclass, a mapping or None, as JSON values."""
    return dict(files.to_json_value(encode(metadata) if is_dataclass(metadata) else metadata or {}))
