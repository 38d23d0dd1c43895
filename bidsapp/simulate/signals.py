"""The temporal part of the simulation: events, network activity, motion and artefacts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal, stats

from bidsapp.denoise.confounds import MOTION
from bidsapp.states.labels import BASELINE, compute_true_states

BLOCK_SECONDS = (50.0, 110.0)
_COUPLING = 0.85  # The fraction of a network's variance that comes from the common drive.
_ACTIVATION_SD = 2.0  # In SDs of a network's spontaneous fluctuation.
_HRF_SECONDS = 24.0


@dataclass(frozen=True, eq=False)
class StateParameters:
    """A state's effect on the networks' ``activation`` and ``coupling``, each ``(networks,)``."""

    activation: np.ndarray
    """The shift of each network's mean."""
    coupling: np.ndarray
    """1 or -1 for each network, which divides the networks into two anticorrelated groups."""


def make_states(
    conditions: Sequence[str], n_networks: int, rng: np.random.Generator
) -> dict[str, StateParameters]:
    """Return the parameters of baseline and of ``conditions``, by name, drawn from ``rng``.

    Conditions differ from baseline in both the activation and the connectivity of the
    ``n_networks`` networks.
    """
    states = {}
    for name in (BASELINE, *conditions):
        signs = np.where(rng.permutation(n_networks) % 2, -1, 1)
        activation = rng.normal(0, _ACTIVATION_SD, n_networks) * (name != BASELINE)
        states[name] = StateParameters(activation, signs)
    return states


def draw_events(names: list[str], duration: float, rng: np.random.Generator) -> pd.DataFrame:
    """Return a block design of ``duration`` seconds, with onset, duration and condition columns.

    It cycles through the states in ``names``. ``rng`` draws each cycle's order and the block
    durations. Baseline blocks have no row.
    """
    order: list[str] = []
    while len(order) * BLOCK_SECONDS[0] < duration:
        shuffled = [str(name) for name in rng.permutation(names)]
        order += shuffled[::-1] if shuffled[:1] == order[-1:] else shuffled
    ends = np.cumsum(rng.uniform(*BLOCK_SECONDS, len(order))).clip(max=duration).round(1)
    durations = np.diff(ends, prepend=0).round(1)
    events = pd.DataFrame(
        {"onset": (ends - durations).round(1), "duration": durations, "condition": order}
    )
    return events[(events.condition != BASELINE) & (events.duration > 0)]


def simulate_network_time_courses(
    times: np.ndarray,
    events: pd.DataFrame | None,
    states: dict[str, StateParameters],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return BOLD time courses, ``(volumes, networks)``, at evenly spaced ``times`` in seconds.

    ``events`` selects which of ``states`` is active. If it is None, the networks are independent.
    ``rng`` draws the neural activity.
    """
    repetition_time, n_networks = times[1] - times[0], len(states[BASELINE].activation)
    lags = np.arange(0, _HRF_SECONDS, repetition_time)
    hrf = stats.gamma.pdf(lags, 6) - stats.gamma.pdf(lags, 16) / 6
    neural_times = np.r_[times[0] - lags[:0:-1], times]
    activity = rng.standard_normal((len(neural_times), n_networks))
    means = np.zeros_like(activity)
    if events is not None:
        drive = rng.standard_normal(len(neural_times))
        for row, name in enumerate(compute_true_states(events, neural_times, lag=0)):
            shared = drive[row] * states[name].coupling
            activity[row] = np.sqrt(_COUPLING) * shared + np.sqrt(1 - _COUPLING) * activity[row]
            means[row] = states[name].activation
    neural = activity / np.linalg.norm(hrf) + means / hrf.sum()
    return signal.fftconvolve(neural, hrf[:, None], mode="valid", axes=0)


def simulate_head_motion(n_volumes: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return ``n_volumes`` rows of drift with occasional abrupt movements, drawn from ``rng``.

    Translations are in mm, and rotations in radians.
    """
    steps = rng.normal(0, 0.02, (n_volumes, 6))
    steps += rng.normal(0, 0.15, steps.shape) * (rng.random((n_volumes, 1)) < 0.04)
    motion = signal.lfilter([1], [1, -0.9], steps, axis=0) / np.repeat([1, 50], 3)
    return pd.DataFrame(motion, columns=list(MOTION))


def simulate_artefact_time_courses(
    times: np.ndarray, motion: pd.DataFrame, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return a z-scored time course for each artefact map, by name, as long as ``times``.

    The motion artefacts follow the translations in ``motion``, and ``rng`` draws the others.
    """
    slow = signal.lfilter([1], [1, -0.7], rng.standard_normal((3, len(times))))
    pulse = np.sin(np.cumsum(rng.normal(2.2, 0.3, len(times))))  # The aliased cardiac pulse.
    time_courses = {
        "motion_y": motion.trans_y.to_numpy(),
        "motion_z": motion.trans_z.to_numpy(),
        "edge_1": slow[0],
        "edge_2": slow[1],
        "csf": pulse + 0.3 * slow[2],
    }
    return {name: stats.zscore(values) for name, values in time_courses.items()}
