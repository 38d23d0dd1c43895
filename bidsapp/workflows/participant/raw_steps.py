"""What the steps for raw scans share: their error handling, and their images in template space."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bidsapp.core.data import Maps
from bidsapp.core.space import Voxels
from bidsapp.engine.job_records import CacheKey, JobRecord
from bidsapp.engine.jobs import OutputDataset, Step
from bidsapp.errors import DataError, MissingInputError
from bidsapp.preprocess.volume import Volume
from bidsapp.workflows.participant.records import Registration, RegistrationMetadata


@dataclass(frozen=True)
class RegistrationStep(Step[RegistrationMetadata]):
    """The step that ``declare`` returns, with any input error as the ``error`` in its metadata.

    ``process_run`` raises that error, so that each affected run gets a failure record. A record for
    an input error is not stored in ``dataset``: the step is retried, unless ``stage`` is later.
    """

    dataset: OutputDataset
    declare: Callable[[], Step[RegistrationMetadata]]
    stage: str | None

    def get_cached_record(self) -> Registration | None:
        """Return the record of an earlier execution if it is up to date, and else None."""
        try:
            if record := self.declare().get_cached_record():
                return record
        except DataError, MissingInputError:
            pass
        error = MissingInputError("The stage runs has not preprocessed this scan.")
        return self._create_error_record(error) if self.stage == "maps" else None

    def run(self) -> Registration:
        """Compute the outputs unless they are up to date, and return the record."""
        try:
            return self.declare().run()
        except (DataError, MissingInputError) as error:
            return self._create_error_record(error)

    def _create_error_record(self, error: DataError | MissingInputError) -> Registration:
        is_missing = isinstance(error, MissingInputError)
        metadata = RegistrationMetadata(error=str(error), is_missing_input=is_missing)
        return JobRecord(self.dataset.root, CacheKey("", {}, {}, []), [], metadata)


def check_registration(registration: Registration) -> None:
    """Raise the error of ``registration``, if it has one."""
    if (metadata := registration.metadata).error:
        raise (MissingInputError if metadata.is_missing_input else DataError)(metadata.error)


def convert_to_maps(volume: Volume) -> Maps:
    """Return ``volume`` as a single map of all its voxels."""
    return Maps(volume.values.reshape(1, -1), volume.grid)


def sample_volume(volume: Volume, points: np.ndarray, grid: Voxels) -> Maps:
    """Return ``volume`` at the ``(n, 3)`` ``points`` in mm of ``grid``, and 0 outside it."""
    from bidsapp.preprocess.interpolation import interpolate  # Imports numba.

    values = interpolate(volume, points).clip(0) * volume.contains_points(points, np.eye(4))
    return Maps(values[None], grid)
