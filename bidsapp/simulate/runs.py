"""One simulated run: networks, artefacts and noise, with fMRIPrep-style confounds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsapp.core.decomposition import compute_leading_axes
from bidsapp.denoise.confounds import compute_framewise_displacement
from bidsapp.simulate import signals
from bidsapp.simulate.brain import Brain, draw_artefact_maps

# Amplitudes, in the units of a mean image near 1000.
_NETWORK_AMPLITUDE = 16.0
_ARTEFACT_AMPLITUDE = 60.0
NOISE_SD = 8.0


@dataclass(frozen=True, eq=False)
class SimulatedRun:
    """A run's ``(volumes, voxels)`` ``values``, ``confounds`` table and ground ``truth``."""

    values: np.ndarray
    confounds: pd.DataFrame
    truth: dict[str, np.ndarray]
    """Maps and time courses of networks and artefacts. Their products are in the data's units."""


def simulate_run(
    brain: Brain,
    networks: np.ndarray,
    time_courses: np.ndarray,
    times: np.ndarray,
    n_dummies: int,
    rng: np.random.Generator,
) -> SimulatedRun:
    """Return a run on ``brain`` that sums network signal, artefacts and white noise.

    ``networks`` is ``(networks, voxels)``, ``time_courses`` is ``(volumes, networks)``, and
    ``times`` has each volume's time in seconds. The first ``n_dummies`` volumes are brighter, as
    before the steady state. ``rng`` draws the motion, the artefacts and the noise.
    """
    motion = signals.simulate_head_motion(len(times), rng)
    artefacts = draw_artefact_maps(brain, rng)
    artefact_time_courses = signals.simulate_artefact_time_courses(times, motion, rng)
    truth = {
        "network_maps": _NETWORK_AMPLITUDE * networks,
        "network_courses": time_courses,
        "artefact_maps": _ARTEFACT_AMPLITUDE * np.array(list(artefacts.values())),
        "artefact_courses": np.column_stack([artefact_time_courses[name] for name in artefacts]),
    }
    truth = {name: array.astype(np.float32) for name, array in truth.items()}
    values = rng.standard_normal((len(times), brain.voxels.size), np.float32)
    values *= NOISE_SD
    values += brain.intensity
    for source in ("network", "artefact"):
        values += truth[f"{source}_courses"] @ truth[f"{source}_maps"]
    values[:n_dummies] *= np.linspace(1.3, 1.1, n_dummies)[:, None]
    names = {"artefact_names": np.array(list(artefacts))}
    confounds = _compute_confounds(values, brain, motion, n_dummies)
    return SimulatedRun(values, confounds, truth | names)


def _compute_confounds(
    values: np.ndarray, brain: Brain, motion: pd.DataFrame, n_dummies: int
) -> pd.DataFrame:
    white, csf = brain.white > 0.8, brain.ventricles > 0.2
    table = pd.DataFrame(
        {
            "global_signal": values.mean(axis=1),
            "csf": values[:, csf].mean(axis=1),
            "white_matter": values[:, white].mean(axis=1),
            "framewise_displacement": np.r_[
                np.nan, compute_framewise_displacement(motion.to_numpy())[1:]
            ],
        },
        dtype=float,
    )
    noise = values[n_dummies:, white | csf]
    components = compute_leading_axes(noise - noise.mean(axis=0), 6)
    for index, component in enumerate(components.T):
        table[f"a_comp_cor_{index:02d}"] = np.r_[np.zeros(n_dummies), component]
    for index in range(n_dummies):
        table[f"non_steady_state_outlier{index:02d}"] = (table.index == index).astype(float)
    return table.join(motion)
