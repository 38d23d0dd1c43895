"""How runs were preprocessed, as job records, sidecars and model directories store it."""

from dataclasses import dataclass, replace

from bidsapp.core.serialisation import encode, stored_as, stored_if_set

IMAGES, TIME_SERIES = "images", "time series"


@dataclass(frozen=True, kw_only=True)
class PreprocessingRecord:
    """The fields of ``settings.Preprocessing``, with digests in place of paths, and the input."""

    denoising_method: str
    ica_dimensionality: int | None
    aroma_masks: list[str] | None
    confounds: list[str]
    bandpass: list[float] | None
    fd_thresh: float | None
    dummy_scans: int | None
    atlas: str
    min_coverage: float | None
    motion_filter: list[float] | None = None
    """Absent from the files of step version 1."""
    space: str | None
    registration: str | None = stored_if_set()
    input_type: str = stored_as("input")
    """``IMAGES`` or ``TIME_SERIES``."""
    atlas_digest: str | None
    parcel_names_digest: str | None = stored_if_set()
    """Set only while a run is processed: other names change its tables, but not its numbers."""

    @property
    def has_images(self) -> bool:
        """Whether the input was NIfTI or CIFTI."""
        return self.input_type == IMAGES

    def remove_parcel_names(self) -> PreprocessingRecord:
        """Return a copy without ``parcel_names_digest``, for later steps to compare."""
        return replace(self, parcel_names_digest=None)

    def list_differences(self, other: PreprocessingRecord) -> list[str]:
        """Describe each setting that differs from ``other``, with both values."""
        first, second = encode(self), encode(other)
        pairs = {key: (first.get(key), second.get(key)) for key in first | second}
        return [f"{key} {left} or {right}" for key, (left, right) in pairs.items() if left != right]
