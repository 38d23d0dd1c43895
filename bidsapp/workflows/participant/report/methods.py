"""The methods text for the participant level."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bidsapp.denoise import confounds
from bidsapp.engine.job_records import JobRecord, filter_by_output
from bidsapp.glm.design import MAX_HIGH_PASS_HZ, MAX_VARIANCE_LOSS
from bidsapp.io import files
from bidsapp.io.derivatives import get_sidecar_path
from bidsapp.io.output_specs import OutputSpec
from bidsapp.reports import references
from bidsapp.reports.sentences import format_sentence, join_phrases
from bidsapp.workflows.participant import outputs
from bidsapp.workflows.participant.records import ProcessedRun
from bidsapp.workflows.participant.report.registration import describe_preprocessing
from bidsapp.workflows.participant.versions import get_step_version

_SIGNAL_NAMES = {
    confounds.GRAY_MATTER: "the mean grey-matter signal",
    confounds.GLOBAL_SIGNAL: "the global signal",
    "white_matter": "the mean white-matter signal",
    "csf": "the mean CSF signal",
}


def describe_runs(runs: Sequence[ProcessedRun], records: Sequence[JobRecord]) -> str:
    """Return the methods text for ``runs``, and for any z-maps among ``records``.

    A sentence that applies to only some of the runs says so.
    """
    steps = [_describe_input, _describe_dummies, _describe_respiration, _describe_ica]
    steps += [_describe_edits, _describe_parcels, _describe_censoring, _describe_cleaning]
    sentences = [text for step in steps for text in _describe_step(step, runs)]
    if maps := filter_by_output(records, outputs.OBSERVED_MAP):
        sentences += _describe_step(_describe_glm, filter_by_output(runs, outputs.ESTIMATES))
        sentences += _describe_step(_describe_fixed_effects, maps)
    return " ".join(sentences)


def _describe_step(describe: Callable[[JobRecord], str], records: Sequence[JobRecord]) -> list[str]:
    variants = set(map(describe, records))
    texts = sorted(variants - {""})
    return [
        f"In some runs, {text}." if len(variants) > 1 else format_sentence(text) for text in texts
    ]


def _read_sidecar(run: ProcessedRun, spec: OutputSpec) -> dict[str, Any]:
    return files.read_json(get_sidecar_path(run.get_path(spec)))


def _describe_input(run: ProcessedRun) -> str:
    if not (preprocessing := run.metadata.preprocessing).has_images:
        return f"the input was parcel time series ({preprocessing.atlas}), taken as denoised"
    if summary := run.metadata.raw_summary:
        return describe_preprocessing(summary)
    tool = run.metadata.denoised_by
    text = f"the input was preprocessed BOLD data in {preprocessing.space or 'native'} space"
    return text + (f", already denoised ({tool})" if tool else "")


def _describe_dummies(run: ProcessedRun) -> str:
    if (count := run.metadata.preprocessing.dummy_scans) is not None:
        return f"the first {count} volumes were dropped" if count else ""
    return "initial non-steady-state volumes were dropped" if run.metadata.dummy_count else ""


def _describe_respiration(run: ProcessedRun) -> str:
    if not (rates := run.metadata.preprocessing.motion_filter):
        return ""
    return (
        f"the motion parameters were band-stop filtered at {rates[0]:g}-{rates[1]:g} breaths per "
        "minute (Butterworth, order 3, zero phase) before any use"
    )


def _describe_ica(run: ProcessedRun) -> str:
    if not run.get_paths(outputs.AROMA_METRICS):
        return ""
    preprocessing = run.metadata.preprocessing
    count = preprocessing.ica_dimensionality
    criterion = "Akaike's criterion" if get_step_version(run) == 1 else "the Marchenko-Pastur law"
    order = f"{count} components" if count else f"its order chosen by {criterion}"
    if "Limitation" in _read_sidecar(run, outputs.AROMA_METRICS):
        source, rule = "the grayordinates", "high-frequency content alone"
    else:
        has_masks = bool(preprocessing.aroma_masks)
        masks = "supplied masks" if has_masks else "masks from the ICBM 152 template"
        source = "a copy of the volumes smoothed by 6 mm"
        rule = f"motion correlation, high-frequency content, and edge and CSF fractions in {masks}"
    mode = "aggressively" if preprocessing.denoising_method == "aggr" else "non-aggressively"
    return (
        f"noise was identified by a reimplementation of ICA-AROMA ({references.AROMA}): FastICA, "
        f"with {order}, decomposed {source}; components were classified by {rule}; and the noise "
        f"components were removed {mode} from the unsmoothed data"
    )


def _describe_edits(run: ProcessedRun) -> str:
    return "component labels were changed by hand" if run.metadata.edited_labels is not None else ""


def _describe_parcels(run: ProcessedRun) -> str:
    if not (preprocessing := run.metadata.preprocessing).has_images:
        return ""
    name, atlas = preprocessing.atlas, f"the atlas {preprocessing.atlas}"
    if name == "builtin":
        atlas = "statecast's geometric atlas of 268 parcels"
    elif name == "shen268" or name.startswith("schaefer"):
        atlas += f" ({references.SHEN if name == 'shen268' else references.SCHAEFER})"
    return (
        f"signals were averaged within {atlas}, leaving out parcels that a run covered by less "
        f"than {preprocessing.min_coverage:.0%}"
    )


def _describe_censoring(run: ProcessedRun) -> str:
    limit = run.metadata.preprocessing.fd_thresh
    return f"volumes with a framewise displacement over {limit:g} mm were censored" if limit else ""


def _describe_cleaning(run: ProcessedRun) -> str:
    specs = outputs.TIMESERIES, outputs.BROADBAND
    if not all(map(run.get_paths, specs)):
        return "no degrees of freedom remained for the cleaned series"
    cleaned, broadband = (_read_sidecar(run, spec) for spec in specs)
    steps, band = ["detrended"], run.metadata.preprocessing.bandpass
    if band and cleaned.get("SoftwareFilters") != broadband.get("SoftwareFilters"):
        steps.append(f"filtered to {band[0]:g}-{band[1]:g} Hz (Butterworth, order 5, zero phase)")
    if names := cleaned["Confounds"]:
        descriptions = list(_describe_confounds(names))
        steps.append(f"cleared of {len(names)} confounds ({join_phrases(descriptions)})")
    text = f"for Pearson correlations, the parcel series were {join_phrases(steps)}"
    if from_image := [_SIGNAL_NAMES[name] for name in cleaned.get("ConfoundsFromImage", ())]:
        text += f", with {join_phrases(from_image)} computed from the image"
    omitted = ["the filter"] * any(step.startswith("filtered") for step in steps)
    omitted += ["the tissue signals"] * (names != broadband["Confounds"])
    return (
        f"{text}; broadband series were cleaned without {join_phrases(omitted)}"
        if omitted
        else text
    )


def _describe_glm(run: ProcessedRun) -> str:
    regressors = [f"the {'modulated ' * run.metadata.is_modulated}events under Glover's response"]
    names = _read_sidecar(run, outputs.BROADBAND)["Confounds"]
    preprocessing = run.metadata.preprocessing
    names = [n for n in names if n in preprocessing.confounds or not n.startswith("cosine")]
    regressors += _describe_confounds(names)
    if preprocessing.denoising_method == "aggr" and run.get_paths(outputs.AROMA_METRICS):
        regressors.append("the noise components")
    if get_step_version(run) == 1:
        drifts, noise = "cosine drifts below 0.01 Hz", "AR(1) noise"
    else:
        drifts = (
            f"a linear trend with cosine drifts up to {MAX_HIGH_PASS_HZ:g} Hz, as far as they "
            f"removed at most {MAX_VARIANCE_LOSS:.0%} of any condition's regressor"
        )
        noise = (
            "prewhitening by the pooled residual spectrum, with each location's noise power "
            "estimated in frequency bands by empirical Bayes and charged to the degrees of freedom"
        )
    return (
        "task effects came from a general linear model of each run, without smoothing, whose "
        f"regressors were {join_phrases([*regressors, drifts])}; it used {noise}"
    )


def _describe_fixed_effects(maps: JobRecord) -> str:
    weights = "equal" if get_step_version(maps) == 1 else "inverse-variance"
    return f"runs were combined into z-maps by fixed effects with {weights} weights"


def _describe_confounds(columns: Sequence[str]) -> Iterator[str]:
    bases = [name.removesuffix("_power2").removesuffix("_derivative1") for name in columns]
    if n_motion := sum(base in confounds.MOTION for base in bases):
        yield f"{n_motion} motion terms"
    if n_components := sum(base.startswith("a_comp_cor_") for base in bases):
        yield f"{n_components} aCompCor components"
    if cosine_count := sum(base.startswith("cosine") for base in bases):
        yield f"{cosine_count} cosines"
    for base in dict.fromkeys(bases):
        if base not in confounds.MOTION and not base.startswith(("a_comp_cor_", "cosine")):
            name, n_expansions = _SIGNAL_NAMES.get(base, base), bases.count(base) - 1
            yield f"{name} with {n_expansions} expansions" if n_expansions else name
