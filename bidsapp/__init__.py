"""statecast: fMRI preprocessing, denoising, brain states and rest-to-task prediction.

The public names are imported on first use. ``__init__.pyi`` repeats them for type checkers.
"""

import importlib

__version__ = "0.1.0"

_MODULES = {
    "GroupBasis": "activation.basis",
    "TileForest": "activation.regressors.forest",
    "TileGLM": "activation.regressors.glm",
    "TileNetwork": "activation.regressors.network",
    "score_maps": "activation.scores",
    "Stack": "activation.stack.model",
    "summarise_runs": "activation.summary",
    "load_model": "persistence",
    "save_model": "persistence",
    "DensityPeakStates": "states.comparators.classical",
    "GraphEmbeddingStates": "states.comparators.classical",
    "KMeansStates": "states.comparators.classical",
    "SpectralStates": "states.comparators.classical",
    "SCGNNStates": "states.comparators.scgnn",
    "CPDNetStates": "states.comparators.spdnet",
    "SPDNetStates": "states.comparators.spdnet",
    "StateDecoder": "states.decoder",
    "describe_dynamics": "states.dynamics",
    "GeometricStates": "states.geometric",
    "HiddenMarkovStates": "states.hmm",
    "compare_dynamics": "states.inference.effects",
    "CoactivationStates": "states.patterns",
    "LeidaStates": "states.patterns",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
