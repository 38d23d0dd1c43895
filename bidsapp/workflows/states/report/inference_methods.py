"""Methods paragraphs on the reliability of states, and on the tests of effects."""

from collections.abc import Iterator, Sequence

from bidsapp.core.grouping import group_by_key
from bidsapp.core.serialisation import decode
from bidsapp.engine.job_records import JobRecord, decode_records
from bidsapp.reports.references import WINKLER
from bidsapp.reports.sentences import join_phrases
from bidsapp.states.inference.design import WITHIN_SUBJECT_EFFECTS
from bidsapp.workflows.states.models import StoredStateModel
from bidsapp.workflows.states.outputs import DYNAMICS_TESTS
from bidsapp.workflows.states.records import EffectDescription, EffectTestMetadata
from bidsapp.workflows.states.report.reliability import read_reliability

_MEASURE_SENTENCES = (
    "Occupancy, dwell time, visit rate and transition probabilities were computed from each "
    "subject's pooled runs, the last three from adjacent uncensored volumes only, and for "
    "models that smooth their labels without the pair on each side of a gap. Dwell times and "
    "transition probabilities, which are ratios, were linearised around their pooled values, so "
    "that run length and censoring do not bias them."
)


def describe_inference(
    models: Sequence[StoredStateModel], records: Sequence[JobRecord]
) -> Iterator[str]:
    """Yield a paragraph on the reliability of ``models``, and one on the tests in ``records``."""
    if assessed := [model for model in models if read_reliability(records, model) is not None]:
        names = join_phrases(sorted({model.name for model in assessed}))
        yield (
            f"The stability of {names} was the median adjusted Rand index between the labels of "
            "models fitted to random halves of the training subjects. Where the number of states "
            "was chosen, it was the largest that was nearly as stable as the most stable one. "
            "Retest reliability was ICC(1, 1) over repeated runs. The dynamics in each run's "
            "longest uncensored segment were compared with those in a surrogate whose Fourier "
            "phases were shifted alike in all regions, by a sign-flipping test over subjects."
        )
    for record in decode_records(records, DYNAMICS_TESTS, EffectTestMetadata):
        tests = [decode(EffectDescription, stored) for stored in record.metadata.tests]
        groups = group_by_key(tests, _describe_design).items()
        designs = [f"{sentence} ({_list_samples(group)})." for sentence, group in groups]
        yield " ".join(
            [_MEASURE_SENTENCES, *designs, _describe_permutations(record.metadata, tests)]
        )


def _describe_design(test: EffectDescription) -> str:
    levels = join_phrases(sorted({level for pair in test.levels.values() for level in pair}))
    pairs = "each pair of " * (len(test.levels) > 1)
    if test.effect in WITHIN_SUBJECT_EFFECTS:
        design = f"as the difference between {pairs}{levels}, within the subjects who had both"
    else:
        design = f"as the difference between {pairs}the groups {levels}" if levels else "as a slope"
    names = [{"mean_fd": "mean framewise displacement"}.get(name, name) for name in test.covariates]
    covariates = f"adjusted for {join_phrases(names)}" if names else "without covariates"
    return f"The effect of {test.effect} was estimated by least squares {design}, {covariates}"


def _list_samples(tests: Sequence[EffectDescription]) -> str:
    return "; ".join(
        f"{test.model}, task {test.task}, {test.subject_count} "
        f"{'held-out ' * test.is_held_out}subjects"
        for test in tests
    )


def _describe_permutations(metadata: EffectTestMetadata, tests: Sequence[EffectDescription]) -> str:
    count, is_paired = (
        f"{metadata.permutations:,}",
        [t.effect in WITHIN_SUBJECT_EFFECTS for t in tests],
    )
    resamples = f"{count} permutations and from {count} sign flips"
    schemes = [f"between subjects were the larger of those from {resamples}"] * (not all(is_paired))
    schemes += [f"within subjects came from {count} sign flips of the differences"] * any(is_paired)
    families = ", with relatives moved together" * any(test.has_relatives for test in tests)
    return (
        f"Two-sided p-values {', and '.join(schemes)}{families} (Freedman-Lane procedure; "
        f"{WINKLER}; random seed {metadata.random_seed}). The t statistics were "
        "heteroscedasticity-consistent. The maximum statistic corrected the p-values "
        "over the contrasts, states and measures of each task, model and effect. The 95% "
        "confidence intervals use cluster-robust (CR2) standard errors, and are not corrected."
    )
