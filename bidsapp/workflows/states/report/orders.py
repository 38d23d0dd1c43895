"""Report text for a design in which the time-only baseline predicts the states."""

from collections.abc import Iterator

import pandas as pd

from bidsapp.workflows.states.models import get_state_spec

TIME_ONLY_CEILING_SENTENCE = "This design cannot tell a model from a clock."

_SUBSET_PHRASES = {
    "all": "Trained without one block order, and tested on it in held-out subjects",
    "differing": "On the volumes where that order differs from the trained ones",
}


def describe_unseen_order(orders: pd.DataFrame | None, task: str, model: str) -> Iterator[str]:
    """Yield sentences on ``model`` in ``task``, from the unseen-order scores in ``orders``.

    ``orders`` is None if that table was not written. An unsupervised model gets no sentence.
    """
    if not get_state_spec(model).is_supervised:
        return
    if orders is None or not ((orders["task"] == task) & (orders["model"] == model)).any():
        yield (
            "Only a block order that the model was not trained on can tell it from a clock, and "
            "the runs have no second order to hold out. Vary the order between runs or subjects."
        )
        return
    by_subject = orders[orders["task"] == task].groupby(["volumes", "model", "subject"])["accuracy"]
    means = by_subject.mean().groupby(["volumes", "model"]).mean()
    for volumes in means.index.unique("volumes"):
        scores = means[volumes]
        yield (
            f"{_SUBSET_PHRASES[volumes]}: accuracy {scores[model]:.3f}, against "
            f"{scores['time_only']:.3f} for the clock and {scores['majority']:.3f} for the "
            "commonest state there."
        )
