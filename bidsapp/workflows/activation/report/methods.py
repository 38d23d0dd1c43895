"""Methods sentences on the rest-to-task models that were trained or applied."""

from collections.abc import Iterator, Sequence

from bidsapp.engine.job_records import JobRecord, decode_records, filter_by_output, list_paths
from bidsapp.io.models import MapModelDetails, StoredModel
from bidsapp.reports.references import COHEN
from bidsapp.workflows.activation.models import get_map_spec
from bidsapp.workflows.activation.outputs import ACTIVATION_METRICS, FEATURES, PREDICTED_MAP, SEARCH
from bidsapp.workflows.activation.records import (
    FeaturesMetadata,
    PredictionMetadata,
    list_observed_map_names,
)
from bidsapp.workflows.participant.outputs import OBSERVED_MAP


def describe_applied_map_models(records: Sequence[JobRecord]) -> Iterator[str]:
    """Yield a paragraph if stored models predicted maps in ``records``."""
    predictions = decode_records(records, PREDICTED_MAP, PredictionMetadata)
    if phrases := {get_map_spec(record.metadata.model).methods_phrase for record in predictions}:
        yield (
            f"Task maps were predicted from rest, after {COHEN}, with trained models: "
            f"{'; '.join(sorted(phrases))}."
        )


def describe_trained_map_models(
    models: Sequence[StoredModel[MapModelDetails]], records: Sequence[JobRecord]
) -> str:
    """Return the sentences on ``models``, and on how ``records`` trained and scored them."""
    phrases = (get_map_spec(model.name).methods_phrase for model in models)
    map_count = len(models[0].details.targets)
    text = (
        f"Task maps ({map_count} contrast{'s' * (map_count != 1)}) were predicted from rest, after "
        f"{COHEN}. The features came from group ICA of the training subjects and dual regression. "
        f"The predictions came from {'; and from '.join(phrases)}."
    )
    if any(m.details.parameters.get(key) for m in models for key in ("pooled", "per_map")):
        text += " The tiled models had the published settings."
    computed_names = {path.name for path in list_paths(records, OBSERVED_MAP)}
    subjects = decode_records(records, FEATURES, FeaturesMetadata)
    if any(set(list_observed_map_names(record)) - computed_names for record in subjects):
        text += " Maps that came with the dataset served as the observed ones."
    if filter_by_output(records, SEARCH):
        text += " Hyperparameters were searched on a separate fifth of the training subjects."
    return text + bool(filter_by_output(records, ACTIVATION_METRICS)) * (
        " Held-out maps were scored by Pearson correlation, Dice overlap and subject "
        "identification, beside the training subjects' average map, and compared by paired t-tests "
        "over subjects with Holm's correction."
    )
