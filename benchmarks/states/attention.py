"""How well the attention maps rank simulated edges: ``python -m benchmarks.states.attention``."""

import numpy as np
from sklearn.metrics import roc_auc_score

from bidsapp.states.geometric import GeometricStates
from tests.states.simulation import STATE_NAMES, StateSimulator


def make_run(
    simulator: StateSimulator, seed: int, static_strength: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the run and labels of ``seed`` from ``simulator``, with four static modules added.

    They are the same in every state, and have the amplitude ``static_strength``.
    """
    values, states = simulator.simulate_run(seed)
    static_signals = np.random.default_rng([seed, 1]).normal(size=(len(values), 4))
    return values + static_strength * static_signals[:, np.arange(values.shape[1]) % 4], states


def compute_auc(model: GeometricStates, simulator: StateSimulator, static_strength: float) -> float:
    """Return the mean AUC with which the attention of ``model`` ranks within-module edges.

    ``simulator`` and ``static_strength`` define the held-out runs.
    """
    edges, areas = np.triu_indices(simulator.modules.shape[1], 1), []
    for seed in range(100, 104):
        maps = model.attention(*make_run(simulator, seed, static_strength))
        for name, modules in zip(STATE_NAMES, simulator.modules, strict=False):
            areas.append(roc_auc_score((modules[:, None] == modules)[edges], maps[name][edges]))
    return float(np.mean(areas))


if __name__ == "__main__":
    print("| Regions | Lasting modules | Trained | Untrained |")
    print("|---" * 4 + "|")
    for n_regions in (24, 90):
        for strength in (0, 1):
            simulator = StateSimulator(n_regions)
            runs = list(zip(*(make_run(simulator, i, strength) for i in range(16)), strict=True))
            model = GeometricStates(n_steps=300).fit(*runs)
            areas = [compute_auc(m, simulator, strength) for m in (model, model.copy_untrained())]
            print(f"| {n_regions} | {strength} |", *(f"{area:.3f} |" for area in areas), flush=True)
