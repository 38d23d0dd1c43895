"""The names and units of the tested measures of dynamics, for text and figures."""

from typing import NamedTuple


class Measure(NamedTuple):
    """A measure's ``name`` in a sentence, and the ``unit`` that follows its values."""

    name: str
    unit: str = ""


MEASURES = {
    "occupancy": Measure("occupancy"),
    "dwell_time": Measure("dwell time", " s"),
    "visit_rate": Measure("visit rate", " per minute"),
    "transition_probability": Measure("transition probability"),
}
