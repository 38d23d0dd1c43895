from bidsapp.activation.basis import GroupBasis as GroupBasis
from bidsapp.activation.regressors.forest import TileForest as TileForest
from bidsapp.activation.regressors.glm import TileGLM as TileGLM
from bidsapp.activation.regressors.network import TileNetwork as TileNetwork
from bidsapp.activation.scores import score_maps as score_maps
from bidsapp.activation.stack.model import Stack as Stack
from bidsapp.activation.summary import summarise_runs as summarise_runs
from bidsapp.persistence import load_model as load_model
from bidsapp.persistence import save_model as save_model
from bidsapp.states.comparators.classical import DensityPeakStates as DensityPeakStates
from bidsapp.states.comparators.classical import GraphEmbeddingStates as GraphEmbeddingStates
from bidsapp.states.comparators.classical import KMeansStates as KMeansStates
from bidsapp.states.comparators.classical import SpectralStates as SpectralStates
from bidsapp.states.comparators.scgnn import SCGNNStates as SCGNNStates
from bidsapp.states.comparators.spdnet import CPDNetStates as CPDNetStates
from bidsapp.states.comparators.spdnet import SPDNetStates as SPDNetStates
from bidsapp.states.decoder import StateDecoder as StateDecoder
from bidsapp.states.dynamics import describe_dynamics as describe_dynamics
from bidsapp.states.geometric import GeometricStates as GeometricStates
from bidsapp.states.hmm import HiddenMarkovStates as HiddenMarkovStates
from bidsapp.states.inference.effects import compare_dynamics as compare_dynamics
from bidsapp.states.patterns import CoactivationStates as CoactivationStates
from bidsapp.states.patterns import LeidaStates as LeidaStates

__version__: str
