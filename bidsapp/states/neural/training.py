"""Gradient descent with early stopping, which resumes from a checkpoint to identical weights."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from bidsapp.core.progress import Progress
from bidsapp.errors import DataError
from bidsapp.states.neural import VALIDATION_INTERVAL

logger = logging.getLogger(__name__)

PATIENCE = 5
"""The number of validations without a new minimum after which training stops."""


class Checkpoint(Protocol):
    """Storage for the latest state of one training run."""

    def load(self) -> Mapping[str, np.ndarray] | None:
        """Return the saved arrays, or None if there are none."""

    def save(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Replace the saved arrays with ``arrays``."""


def get_weights(network: nn.Module, prefix: str = "") -> dict[str, np.ndarray]:
    """Return copies of the weights of ``network``, with ``prefix`` before each name."""
    return {prefix + name: w.cpu().numpy().copy() for name, w in network.state_dict().items()}


def set_weights(network: nn.Module, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
    """Load the weights of ``network`` from the ``arrays`` whose keys start with ``prefix``."""
    network.load_state_dict({n: torch.tensor(arrays[prefix + n]) for n in network.state_dict()})


class Trainer:
    """Trains ``network`` with ``optimiser``, and clips the gradient's norm to ``max_norm``.

    The learning rate is divided by ``1 + step / decay_steps``.
    """

    def __init__(
        self,
        network: nn.Module,
        optimiser: torch.optim.Optimizer,
        max_norm: float,
        decay_steps: float = math.inf,
    ) -> None:
        self.network, self.optimiser, self.max_norm = network, optimiser, max_norm
        self.decay_steps = decay_steps
        self.losses: list[float] = []
        self.validation_losses: list[float] = []
        self._best_weights: dict[str, np.ndarray] = {}

    def fit(
        self,
        n_steps: int,
        compute_step_loss: Callable[[int], Tensor],
        compute_validation_loss: Callable[[], float] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """Train for up to ``n_steps``, resuming from and saving to ``checkpoint``.

        ``compute_step_loss`` must derive its batch from the step index alone. With
        ``compute_validation_loss``, training stops early and restores the best weights.
        """
        if checkpoint and (arrays := checkpoint.load()):
            self._restore_checkpoint(arrays)
            logger.info("Resuming training after step %d", len(self.losses))
        progress = Progress("Training steps", n_steps - len(self.losses))
        while len(self.losses) < n_steps and not self._should_stop_early():
            self.update_weights(compute_step_loss(len(self.losses)))
            progress.advance(f"loss {np.mean(self.losses[-VALIDATION_INTERVAL:]):.3f}")
            if len(self.losses) % VALIDATION_INTERVAL == 0 or len(self.losses) == n_steps:
                self._validate_and_save(compute_validation_loss, checkpoint)
        if self._should_stop_early():
            logger.info("Stopped at step %d: validation no longer improves", len(self.losses))
        if self._best_weights:
            set_weights(self.network, self._best_weights, "best.")

    def update_weights(self, loss: Tensor) -> None:
        """Take one optimiser step on ``loss``. Raises ``DataError`` for a non-finite gradient."""
        self.optimiser.zero_grad()
        loss.backward()
        if not nn.utils.clip_grad_norm_(self.network.parameters(), self.max_norm).isfinite():
            raise DataError(
                f"Training diverged at step {len(self.losses) + 1}. Lower --training-steps, or "
                "choose another --geometric-preset or --state-model."
            )
        for group in self.optimiser.param_groups:
            group["lr"] = self.optimiser.defaults["lr"] / (1 + len(self.losses) / self.decay_steps)
        self.optimiser.step()
        self.losses.append(loss.item())

    def _validate_and_save(
        self, compute_validation_loss: Callable[[], float] | None, checkpoint: Checkpoint | None
    ) -> None:
        if compute_validation_loss:
            with torch.no_grad():
                self.validation_losses.append(compute_validation_loss())
            if self.validation_losses[-1] == min(self.validation_losses):
                self._best_weights = get_weights(self.network, "best.")
        if checkpoint:
            checkpoint.save(self._to_checkpoint())

    def _should_stop_early(self) -> bool:
        return (
            bool(self.validation_losses)
            and np.argmin(self.validation_losses[::-1]).item() >= PATIENCE
        )

    def _to_checkpoint(self) -> dict[str, np.ndarray]:
        moments = {
            f"optimiser.{index}.{name}": value.cpu().numpy().copy()
            for index, state in self.optimiser.state_dict()["state"].items()
            for name, value in state.items()
        }
        curves = {"losses": np.array(self.losses), "validation": np.array(self.validation_losses)}
        return get_weights(self.network, "now.") | self._best_weights | moments | curves

    def _restore_checkpoint(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.losses = arrays["losses"].tolist()
        self.validation_losses = arrays["validation"].tolist()
        self._best_weights = {
            name: array for name, array in arrays.items() if name.startswith("best.")
        }
        set_weights(self.network, arrays, "now.")
        optimiser_state = self.optimiser.state_dict()
        for key in (key for key in arrays if key.startswith("optimiser.")):
            _, index, name = key.split(".")
            optimiser_state["state"].setdefault(int(index), {})[name] = torch.tensor(arrays[key])
        self.optimiser.load_state_dict(optimiser_state)
