"""Every model by its command-line name, with the ``module:class`` of its specification.

Specifications load on first use, so that parsing the command line imports no estimator.
"""

_STATES, _ACTIVATION = "bidsapp.workflows.states.models", "bidsapp.workflows.activation.models"

STATE_MODELS = {
    "geometric": f"{_STATES}.geometric:GeometricSpec",
    "decoder": f"{_STATES}.decoder:DecoderSpec",
    "caps": f"{_STATES}.patterns:CoactivationSpec",
    "leida": f"{_STATES}.patterns:LeidaSpec",
    "hmm": f"{_STATES}.hmm:HiddenMarkovSpec",
    "kmeans": f"{_STATES}.comparators:KMeansSpec",
    "spectral": f"{_STATES}.comparators:SpectralSpec",
    "densitypeaks": f"{_STATES}.comparators:DensityPeakSpec",
    "dge": f"{_STATES}.comparators:GraphEmbeddingSpec",
    "scgnn": f"{_STATES}.comparators:SCGNNSpec",
    "spdnet": f"{_STATES}.comparators:SPDNetSpec",
    "cpdnet": f"{_STATES}.comparators:CPDNetSpec",
}
DEFAULT_STATE_MODELS = ("geometric", "decoder")
DEFAULT_STATE_MODELS_WITHOUT_EVENTS = ("caps", "hmm")

ACTIVATION_MODELS = {
    "stack": f"{_ACTIVATION}.stack:StackSpec",
    "glm": f"{_ACTIVATION}.tiled:TileGLMSpec",
    "nn": f"{_ACTIVATION}.tiled:TileNetworkSpec",
    "forest": f"{_ACTIVATION}.tiled:TileForestSpec",
}
DEFAULT_ACTIVATION_MODELS = {"fast": ("stack", "glm"), "paper": ("glm", "nn", "forest")}
"""By ``--activation-preset``."""
