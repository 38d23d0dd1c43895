"""Every option and its default. A field has the name of its command-line flag."""

from dataclasses import dataclass, field
from pathlib import Path

from bidsapp.registry import DEFAULT_ACTIVATION_MODELS

ANALYSES = ("states", "activation")
REPORT_STAGE = "report"
STAGES = {
    "participant": ("runs", "maps", REPORT_STAGE),
    "group": ("basis", "features", "search", "fit", "apply", "score", REPORT_STAGE),
}
"""By level, in execution order. Within a stage, only jobs of one shard depend on each other."""
DEFAULT_LAG_S = 5.0
BUILTIN_ATLAS = "builtin"
NAMED_ATLASES = ("shen268", "schaefer100", "schaefer200", "schaefer400")


@dataclass(frozen=True)
class Selection:
    """Which runs to use. An empty tuple selects all."""

    derivatives: Path | None = None
    raw_dir: Path | None = None
    participant_label: tuple[str, ...] = ()
    session_id: tuple[str, ...] = ()
    task_id: tuple[str, ...] = ()
    space: str | None = None
    bids_filter_file: Path | None = None
    exclude: tuple[str, ...] = ()
    """Runs by their entities, or absolute paths of files that list them."""


@dataclass(frozen=True)
class Preprocessing:
    """Options that a model depends on: equal for all subjects, and adopted from ``--model``."""

    denoising_method: str = "nonaggr"
    ica_dimensionality: int | None = None
    aroma_masks: Path | None = None
    confounds: tuple[str, ...] = ("paper",)
    bandpass: tuple[float, float] | None = (0.009, 0.08)
    fd_thresh: float | None = None
    dummy_scans: int | None = None
    atlas: str | None = None
    """None is the built-in atlas for images, and the dataset's only atlas for time series."""
    min_coverage: float = 0.5
    motion_filter: tuple[float, float] | None = None
    """A band-stop for the motion parameters, in breaths per minute."""


@dataclass(frozen=True)
class Design:
    """The experimental design: the rest tasks, the events' condition column and the contrasts."""

    rest_task: tuple[str, ...] = ()
    condition_column: str = "trial_type"
    contrast: tuple[tuple[str, str], ...] = ()
    """Pairs of name and expression; empty for each condition against baseline."""

    def is_rest(self, task: str) -> bool:
        """Return whether ``task`` is in ``rest_task``, or by default starts with ``rest``."""
        return task in self.rest_task if self.rest_task else task.lower().startswith("rest")


@dataclass(frozen=True)
class Training:
    """Options of the group level: the split, the models and their hyperparameters."""

    analysis: tuple[str, ...] = ()
    test_fraction: float = 0.25
    test_label: tuple[str, ...] = ()
    family_column: str | None = None
    cv: int | None = None
    state_model: tuple[str, ...] = ()
    """Empty for geometric and decoder, and caps and hmm where there are no events."""
    window: int | None = None
    """None follows the length of the blocks."""
    n_states: int | None = None
    hemodynamic_lag: float | None = DEFAULT_LAG_S
    """None selects it on the training subjects."""
    training_steps: int = 1500
    validation_fraction: float = 0.125
    geometric_preset: str = "mended"
    attention: bool = True
    cnn: bool = True
    hmm_observations: str = "auto"
    effect: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    permutations: int = 10_000
    activation_model: tuple[str, ...] = ()
    activation_preset: str = "fast"
    activation_search: bool = False
    activation_curves: bool = False

    @property
    def activation_models(self) -> tuple[str, ...]:
        """The distinct names in ``activation_model``, or else the defaults of the preset."""
        defaults = DEFAULT_ACTIVATION_MODELS[self.activation_preset]
        return tuple(dict.fromkeys(self.activation_model or defaults))


@dataclass(frozen=True)
class Resources:
    """The CPUs, memory and device to use, and how the jobs are scheduled."""

    nprocs: int | None = None
    omp_nthreads: int = 1
    """One by default, because the number of threads changes how sums are rounded."""
    mem_gb: float | None = None
    device: str = "auto"
    work_dir: Path | None = None
    use_plugin: Path | None = None
    stage: str | None = None
    shard: tuple[int, int] | None = None
    """The 1-based shard index and the shard count."""

    @property
    def n_workers(self) -> int:
        """The maximum number of concurrent jobs."""
        return max(1, (self.nprocs or 1) // self.omp_nthreads)


@dataclass(frozen=True)
class Settings:
    """One call of the app. Paths must be absolute, as each job has its own working directory."""

    bids_dir: Path
    output_dir: Path
    selection: Selection = field(default_factory=Selection)
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    design: Design = field(default_factory=Design)
    training: Training = field(default_factory=Training)
    resources: Resources = field(default_factory=Resources)
    parcel_table: Path | None = None
    aroma_labels: tuple[Path, ...] = ()
    write_denoised: bool = False
    write_preprocessed: bool = False
    dry_run: bool = False
    no_reports: bool = False
    reports_only: bool = False
    print_sbatch: Path | None = None
    model: Path | None = None
    skip_range_check: bool = False
    random_seed: int = 0
    explicit: frozenset[str] = frozenset()
    """The names of the options that the user set. Stored settings must not override them."""

    def resolve_condition_column(self, default: str) -> str:
        """Return the explicit ``--condition-column``, or else an earlier step's ``default``."""
        return self.design.condition_column if "condition_column" in self.explicit else default
