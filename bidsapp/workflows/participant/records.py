"""The metadata in the participant level's job records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from bidsapp.core.serialisation import read_from_context, stored_as, stored_if_set
from bidsapp.engine.job_records import JobRecord
from bidsapp.io.entities import format_entities
from bidsapp.io.preprocessing_record import PreprocessingRecord

FIELD_MAP_NOTE = (
    "Field maps exist, but were not used. Prefer fMRIPrep, which applies them, where orbitofrontal "
    "or anterior temporal cortex matters, or where distortion is strong, as at 7 T."
)


class RawSummary(TypedDict):
    """How a raw run was preprocessed, and the ``score`` of its registration."""

    score: float
    has_t1w: bool
    has_sbref: bool
    has_slice_timing: bool
    has_field_maps: bool
    echo_count: int


@dataclass(frozen=True, kw_only=True)
class RegistrationMetadata:
    """The ``score`` of the raw T1w or run named ``source``, and the ``error`` that excludes it."""

    source: str | None = None
    score: float | None = None
    error: str | None = None
    is_missing_input: bool = False
    summary: RawSummary | None = None
    """For a run only."""


@dataclass(frozen=True, kw_only=True)
class ProcessMetadata:
    """A processed run's metadata. Times are in seconds. Older records lack the optional fields."""

    entities: dict[str, str]
    source_digest: str = stored_as("source")
    signature: str | None = None
    """A digest of the data that is the same for copies of one scan."""
    preprocessing: PreprocessingRecord
    aroma_masks: str | None
    condition_column: str
    is_rest: bool
    repetition_time: float
    start_time: float
    dummy_count: int = stored_as("n_dummies")
    usable_volume_count: int | None = None
    parcels_digest: str | None = None
    contrasts: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The weights of each contrast that was estimated, in the order of the estimates."""
    degrees_of_freedom: Any = None
    """For each of the ``contrasts``. Step version 1 has one number for all."""
    is_modulated: bool = False
    events_error: str | None = stored_if_set()
    raw_summary: RawSummary | None = read_from_context("raw_preprocessing")
    scan: str = read_from_context("scan")
    atlas_suffix: str = read_from_context("on_atlas")
    denoised_by: str | None = read_from_context("denoised_before")
    edited_labels: dict[str, str] | None = read_from_context("edited_labels")
    requested_contrasts: list[list[str]] | None = read_from_context("contrast")
    dataset_metadata: dict[str, Any] | None = read_from_context("dataset_metadata")

    @property
    def run_name(self) -> str:
        """The run's entities as in a file name."""
        return format_entities(self.entities)


@dataclass(frozen=True)
class FailureMetadata:
    """The ``error`` of a run whose input, the file ``data_name``, was invalid or missing."""

    error: str
    is_missing_input: bool
    data_name: str
    preprocessing: PreprocessingRecord


type ProcessedRun = JobRecord[ProcessMetadata]
type Registration = JobRecord[RegistrationMetadata]
type FailedRun = JobRecord[FailureMetadata]
