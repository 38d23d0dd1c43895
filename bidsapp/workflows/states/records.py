"""The metadata in the job records of the brain-state analysis."""

from dataclasses import dataclass, field
from typing import Any

from bidsapp.core.serialisation import read_from_context
from bidsapp.engine.job_records import JobRecord


@dataclass(frozen=True)
class LabellingMetadata:
    """One model's labelling of one run. It has the defaults if the model's series is missing."""

    conditions: dict[str, str] = field(default_factory=dict)
    """The training condition of each state."""
    series: str = ""
    """The role of the time series that the model read."""
    true_blocks: list[tuple[float, float, str]] | None = None
    """Onset and duration in seconds, and condition."""
    attention_states: list[str] = field(default_factory=list)
    grouped_by: str | None = None
    """``condition`` or ``cluster``: what the ``attention_states`` are."""
    model: str = read_from_context("model")
    task: str = read_from_context("task")
    scan: str = read_from_context("scan")
    model_digest: str = read_from_context("ModelDigest")
    is_in_sample: bool | None = read_from_context("InSample")
    """None if the model's training runs are unknown."""


@dataclass(frozen=True)
class StateMapMetadata:
    """The ``model`` and ``task`` of the group's maps of each state."""

    model: str = read_from_context("model")
    task: str = read_from_context("task")


@dataclass(frozen=True)
class UnseenOrderMetadata:
    """The ``rows`` of ``STATES_ORDERS`` for one model and fold."""

    rows: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class DynamicsMetadata:
    """The ``model_digests`` of the models whose labels the dynamics table describes."""

    model_digests: list[str] = read_from_context("models")


@dataclass(frozen=True)
class EffectDescription:
    """How one ``effect`` was tested on the labels that ``model`` gave to the runs of ``task``."""

    task: str
    model: str
    model_task: str
    effect: str
    levels: dict[str, list[str]]
    """By term, the reference level and the other one. Empty for a slope."""
    covariates: list[str]
    """Those that entered the model."""
    cancelled_covariates: list[str]
    """Those that are constant within subjects, in a test within subjects."""
    subject_count: int
    has_relatives: bool
    is_held_out: bool
    """Whether the training subjects of a supervised model were left out."""


@dataclass(frozen=True)
class EffectTestMetadata:
    """The encoded ``EffectDescription`` of each of the ``tests``, and how they were permuted."""

    tests: list[dict[str, Any]] = read_from_context("tests")
    permutations: int = read_from_context("permutations")
    random_seed: int = read_from_context("random_seed")


type LabellingRecord = JobRecord[LabellingMetadata]
