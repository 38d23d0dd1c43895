"""The metadata in the job records of the rest-to-task analysis."""

from dataclasses import dataclass
from typing import Any

from bidsapp.core.serialisation import read_from_context, stored_as
from bidsapp.engine.job_records import JobRecord


@dataclass(frozen=True, kw_only=True)
class FeaturesMetadata:
    """One ``subject``'s features. Coverages are fractions of the group's locations."""

    subject: str
    rest_run_count: int = stored_as("n_rest_runs")
    rest_volume_count: int = stored_as("n_rest_volumes")
    rest_coverage: float
    map_coverage: list[float]
    """For each of the ``targets``. 0 if the subject lacks the map."""
    targets: list[dict[str, Any]] = read_from_context("targets")
    fold_directory: str = read_from_context("home")


@dataclass(frozen=True)
class PredictionMetadata:
    """The maps that one ``model`` predicted for one subject."""

    model: str = read_from_context("model")
    is_in_sample: bool | None = read_from_context("InSample")
    """None if the model's training runs are unknown."""


@dataclass(frozen=True)
class SearchMetadata:
    """The estimator parameters that a hyperparameter search selected."""

    best_parameters: dict[str, Any] = stored_as("best")


@dataclass(frozen=True)
class CurvePointMetadata:
    """The columns that identify one ``point`` of a curve, and its ``rows`` of scores."""

    point: dict[str, Any]
    rows: list[list[Any]]


type SubjectFeatures = JobRecord[FeaturesMetadata]
type SearchResult = JobRecord[SearchMetadata]


def list_observed_map_names(record: SubjectFeatures) -> list[str]:
    """Return the file names of the observed maps that the job of ``record`` read.

    The inputs of ``extract_features`` are the basis, a summary of each rest run, then these maps.
    """
    return record.input_names[1 + record.metadata.rest_run_count :]
