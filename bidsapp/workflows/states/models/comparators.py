"""The seven methods that Dan et al. (2022) compare their network with."""

from bidsapp.io.output_specs import OutputSpec
from bidsapp.settings import Training
from bidsapp.workflows.participant.outputs import TIMESERIES
from bidsapp.workflows.states.models import StateModelSpec
from bidsapp.workflows.states.models.network import NetworkSpec


class _ComparatorSpec(StateModelSpec):
    def get_input_series(self, training: Training) -> OutputSpec:
        return TIMESERIES


class KMeansSpec(_ComparatorSpec):
    """The specification of ``kmeans``."""

    estimator = "bidsapp.states.comparators.classical:KMeansStates"
    methods_phrase = "k-means on windowed correlations"


class SpectralSpec(_ComparatorSpec):
    """The specification of ``spectral``."""

    estimator = "bidsapp.states.comparators.classical:SpectralStates"
    methods_phrase = "spectral clustering of windowed correlations"


class DensityPeakSpec(_ComparatorSpec):
    """The specification of ``densitypeaks``."""

    estimator = "bidsapp.states.comparators.classical:DensityPeakStates"
    methods_phrase = "density-peak clustering of windowed correlations"


class GraphEmbeddingSpec(_ComparatorSpec):
    """The specification of ``dge``."""

    estimator = "bidsapp.states.comparators.classical:GraphEmbeddingStates"
    methods_phrase = "a dynamic graph embedding"


class SCGNNSpec(_ComparatorSpec, NetworkSpec):
    """The specification of ``scgnn``."""

    estimator = "bidsapp.states.comparators.scgnn:SCGNNStates"
    methods_phrase = "a spectral-clustering graph network"


class SPDNetSpec(_ComparatorSpec, NetworkSpec):
    """The specification of ``spdnet``."""

    estimator = "bidsapp.states.comparators.spdnet:SPDNetStates"
    methods_phrase = "an SPD matrix network"
    is_supervised = True


class CPDNetSpec(_ComparatorSpec, NetworkSpec):
    """The specification of ``cpdnet``."""

    estimator = "bidsapp.states.comparators.spdnet:CPDNetStates"
    methods_phrase = "an SPD matrix network with mean shift"
    is_supervised = True
