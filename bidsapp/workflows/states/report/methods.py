"""Methods sentences on the state models that were trained or applied."""

from collections.abc import Iterator, Sequence

from bidsapp.core.grouping import group_by_key
from bidsapp.engine.job_records import JobRecord, decode_records, filter_by_output
from bidsapp.reports.sentences import join_phrases
from bidsapp.workflows.participant.outputs import BROADBAND, TIMESERIES
from bidsapp.workflows.states.models import StoredStateModel, get_state_spec
from bidsapp.workflows.states.outputs import STATES, STATES_METRICS, STATES_ORDERS
from bidsapp.workflows.states.records import LabellingMetadata, LabellingRecord

_SERIES_NAMES = {BROADBAND.role: "broadband", TIMESERIES.role: "cleaned"}


def describe_applied_state_models(records: Sequence[JobRecord]) -> Iterator[str]:
    """Yield a paragraph if stored models labelled runs in ``records``."""
    phrases = set()
    for record in decode_records(records, STATES, LabellingMetadata):
        spec = get_state_spec(record.metadata.model)
        phrases.add(", ".join([spec.methods_phrase, *_describe_series([record])]))
    if phrases:
        yield f"Brain states were detected with trained models: {'; '.join(sorted(phrases))}."


def describe_trained_state_models(
    models: Sequence[StoredStateModel], records: Sequence[JobRecord]
) -> str:
    """Return the sentences on ``models``, and on how ``records`` scored them."""
    labellings = decode_records(records, STATES, LabellingMetadata)
    by_model = group_by_key(labellings, lambda r: (r.metadata.model, r.metadata.task))
    parts, untrained = [], ""
    for model in models:
        spec, task = get_state_spec(model.name), str(model.details.task)
        series = _describe_series(by_model.get((model.name, task), []))
        details = [task, *series, *spec.describe_training(model)]
        parts.append(f"{spec.methods_phrase} (task {'; '.join(details)})")
        if spec.untrained_baseline_phrase:
            untrained = f" and {spec.untrained_baseline_phrase}"
    text = f"Brain states were detected with {join_phrases(parts)}."
    if not filter_by_output(records, STATES_METRICS):
        return text
    lags = {f"{model.details.hemodynamic_lag:g} s": model.details.task for model in models}
    if len(lags) > 1:
        lags = {f"{m.details.hemodynamic_lag:g} s ({m.details.task})": None for m in models}
    return (
        f"{text} A volume's true state was the event {join_phrases(list(lags))} "
        "earlier. Held-out runs with events were scored by accuracy, purity, the adjusted Rand "
        "index and boundary F1, beside three baselines made from the training runs' events (equal "
        f"cuts of the run, the clock, and the commonest state){untrained}, and compared by paired "
        "t-tests over subjects with Holm's correction."
    ) + bool(filter_by_output(records, STATES_ORDERS)) * (
        " As the clock alone named the states, the supervised models were also trained without "
        "one block order, and scored on it."
    )


def _describe_series(labellings: Sequence[LabellingRecord]) -> list[str]:
    roles = {record.metadata.series for record in labellings}
    return [f"reading the {_SERIES_NAMES[role]} parcel series" for role in sorted(roles - {""})]
