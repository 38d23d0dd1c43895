"""Jobs and steps. Outputs are the cache: a job is skipped while its record is up to date."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import bidsapp
from bidsapp.engine import job_records
from bidsapp.engine.job_records import RETAINED_ROLE, CacheKey, JobRecord, OutputFile
from bidsapp.io import files
from bidsapp.io.checkpoints import CheckpointFile
from bidsapp.io.checksums import Checksums, compute_checksums, matches_checksum

_VALIDITY_KEY = "validity_key"


@dataclass(frozen=True)
class OutputDataset:
    """The output directory ``root``, and the input datasets that it ``links`` to by name."""

    root: Path
    links: Mapping[str, Path] = field(default_factory=dict)


class Job:
    """One cached unit of work in ``dataset``, whose record is at the relative ``record_path``.

    ``settings``, the content of ``inputs`` and the output name ``fields`` form its cache key.
    """

    def __init__(
        self,
        dataset: OutputDataset,
        record_path: Path,
        settings: Mapping[str, Any],
        inputs: Iterable[Path],
        **fields: str,
    ) -> None:
        self.dataset, self.fields, self.inputs = dataset, fields, list(inputs)
        self.settings: dict[str, Any] = files.to_json_value(settings)
        self.output_errors: list[str] = []
        self.protected_roles: set[str] = set()
        """Roles of earlier outputs that are never removed as outdated."""
        self.merged_paths: set[Path] = set()
        """Edited outputs whose edits the new content includes, so that they need no backup."""
        self._record_path = dataset.root / record_path
        self._checkpoint_path = self._record_path.with_suffix(".checkpoint.npz")
        self._invalidated_path = self._record_path.with_suffix(".void")
        self._record = job_records.read_job_record(dataset.root, record_path)
        self._roles: dict[Path, str] = {}
        self._retained_paths: list[Path] = []
        self._extra_metadata: dict[str, str] = {}
        self._input_checksums: Checksums = {}
        self.previous_record: JobRecord | None = None
        """After ``start``: the last record, even if an interrupted attempt invalidated it."""

    @cached_property
    def cache_key(self) -> CacheKey:
        """Reads the inputs, and raises if one is missing."""
        inputs = list(map(job_records.fingerprint_input, self.inputs))
        return CacheKey(_compute_code_version(), self.settings, self.fields, inputs)

    @property
    def backup_directory(self) -> Path:
        """The directory for backups of the user's files that an output replaces."""
        return self._record_path.parent

    def get_cached_record(self) -> JobRecord | None:
        """Return the stored record if it is up to date, and else None. Writes nothing."""
        record = self._record
        is_current = (
            record
            and record.cache_key == self.cache_key
            and all(matches_checksum(path, record.checksums) for path in self.inputs)
            and record.is_intact()
        )
        return record if is_current else None

    def start(self) -> None:
        """Fingerprint the inputs before the job reads them, and load ``previous_record``."""
        _ = self.cache_key
        self._input_checksums = compute_checksums(self.inputs)
        self.previous_record = self._record or job_records.read_job_record(
            self.dataset.root, self._invalidated_path
        )

    def compute_validity_key(self, ignored: Collection[str]) -> str:
        """Return ``JobRecord.compute_validity_key(ignored)`` of the record that it will write."""
        record = JobRecord(self.dataset.root, self.cache_key, [], None, [], self._input_checksums)
        return record.compute_validity_key(ignored)

    def retain_outputs(self, role: str, validity_key: str) -> None:
        """Keep the earlier outputs with ``role``, if they were written under ``validity_key``."""
        self._extra_metadata[_VALIDITY_KEY] = validity_key
        previous = self.previous_record
        if previous and previous.metadata.get(_VALIDITY_KEY) == validity_key:
            roles, outputs = (role, RETAINED_ROLE), self._previous_outputs.items()
            paths = [path for path, output in outputs if output.role in roles]
            self._retained_paths = [part for path in paths for part in self._list_parts(path)]

    def open_checkpoint(self) -> CheckpointFile:
        """Return a file for intermediate state, which only a job with this cache key resumes."""
        key = self.cache_key, [checksum[2] for checksum in self._input_checksums.values()]
        return CheckpointFile(self._checkpoint_path, hashlib.sha256(repr(key).encode()).hexdigest())

    def register_output(self, path: Path, role: str) -> None:
        """Declare ``path`` with its ``role`` before writing it. Invalidates the earlier record."""
        if not self._roles:
            files.rename_if_present(self._record_path, self._invalidated_path)
        self._roles[path] = role

    def finish(self, metadata: object = None) -> JobRecord:
        """Remove outdated outputs and partial files, and write the record with ``metadata``."""
        for path in self._retained_paths:
            if path not in self._roles and path.is_file() and not self._is_user_file(path):
                self._roles[path] = RETAINED_ROLE
        self._remove_outdated_outputs()
        files.remove_partial_files([*self._roles, self._invalidated_path, self._checkpoint_path])
        root, compute_digest = self.dataset.root, job_records.compute_output_digest
        outputs = [
            OutputFile(role, path.relative_to(root).as_posix(), compute_digest(path, role))
            for path, role in self._roles.items()
        ]
        stored = job_records.encode_metadata(metadata) | self._extra_metadata
        checksums = {**self._input_checksums, **compute_checksums(self._roles)}
        record = JobRecord(root, self.cache_key, outputs, stored, self.output_errors, checksums)
        files.remove_file(self._checkpoint_path)
        job_records.write_job_record(self._invalidated_path, record)
        files.rename_if_present(self._invalidated_path, self._record_path)
        return record

    @cached_property
    def _previous_outputs(self) -> dict[Path, OutputFile]:
        outputs = self.previous_record.outputs if self.previous_record else ()
        return {self.dataset.root / output.path: output for output in outputs}

    def _is_user_file(self, path: Path) -> bool:
        if path in self.merged_paths or not path.is_file():
            return False
        if self.previous_record and path in self._previous_outputs:
            return not self.previous_record.is_unedited(self._previous_outputs[path])
        return not self._is_generated(path)

    def _remove_outdated_outputs(self) -> None:
        """Keeps edited outputs, and the target of a symbolic link, which may be in an annex."""
        root, variants = self.dataset.root.resolve(), {None, *map(self._get_variant, self._roles)}
        for path, output in self._previous_outputs.items():
            is_other_variant = self._roles and self._get_variant(path) not in variants
            if path in self._roles or is_other_variant or output.role in self.protected_roles:
                continue
            if path.parent.resolve().is_relative_to(root) and not self._is_user_file(path):
                files.remove_file(path)

    def _get_variant(self, path: Path) -> object:
        """Outputs of a variant that this attempt does not write are kept. None has no variant."""
        return None

    def _is_generated(self, path: Path) -> bool:
        """Whether a file that no record lists is recognisable as an output."""
        return False

    def _list_parts(self, path: Path) -> list[Path]:
        """The files that make up one output."""
        return [path]


class Step[Metadata](ABC):
    """A declared job. Declaring one writes nothing and reads no large data."""

    @abstractmethod
    def get_cached_record(self) -> JobRecord[Metadata] | None:
        """Return the record of an earlier execution if it is up to date, and else None."""

    @abstractmethod
    def run(self) -> JobRecord[Metadata]:
        """Compute the outputs unless they are up to date, and return the record."""


@dataclass(frozen=True)
class JobStep[Metadata = None](Step[Metadata]):
    """A ``job`` whose ``compute`` writes the outputs, and returns a ``metadata_type`` or None."""

    job: Job
    compute: Callable[[], Metadata]
    metadata_type: type[Metadata] | None = None

    def get_cached_record(self) -> JobRecord[Metadata] | None:
        """Return the job's record with decoded metadata if it is up to date, and else None."""
        record = self.job.get_cached_record()
        return record and self._decode_record(record)

    def run(self) -> JobRecord[Metadata]:
        """Call ``compute`` unless the job is up to date, and return the record."""
        if record := self.get_cached_record():
            return record
        self.job.start()
        return self._decode_record(self.job.finish(self.compute()))

    def _decode_record(self, record: JobRecord) -> JobRecord[Metadata]:
        return record.decode_metadata(self.metadata_type) if self.metadata_type else record


@cache
def _compute_code_version() -> str:
    """The release and a digest of its source, so that edited code invalidates the cache."""
    sources = sorted(Path(bidsapp.__file__).parent.rglob("*.*"))
    sources = [path for path in sources if path.suffix in (".py", ".html")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return f"{bidsapp.__version__}+{digest.hexdigest()[:12]}"
