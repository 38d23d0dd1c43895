"""The base of the models with a torch network: batches of windows, training, and the device."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from bidsapp.core.seeds import create_rng
from bidsapp.errors import DataError
from bidsapp.states.neural import VALIDATION_INTERVAL
from bidsapp.states.neural.training import Checkpoint, Trainer, get_weights, set_weights
from bidsapp.states.run_clustering import RunClustering
from bidsapp.states.runs import assign_subject_folds
from bidsapp.states.training_set import StateTrainingSet
from bidsapp.states.validation import check_integer, check_non_negative, check_positive
from bidsapp.states.windows import Windows

_VALIDATION_BATCHES = 16
_BATCH_ENTRIES = 2**16


class WindowNetwork(nn.Module):
    """``forward`` encodes each window separately. ``shift_features`` combines those of a run."""

    def reduce_windows(self, windows: Tensor) -> Tensor:
        """Apply the layers that take whole ``(batch, regions, regions)`` ``windows``.

        Only a few of those fit the CPU's cache, so the batch is small.
        """
        raise NotImplementedError

    def encode_matrices(self, reduced: Tensor) -> Tensor:
        """Map a batch of ``reduced`` windows to ``(batch, features)``."""
        return reduced

    def forward(self, chunks: Iterable[Tensor]) -> Tensor:
        """Return ``(windows, features)`` for ``chunks``, which are rebatched after reduction."""
        encoded, pending = [], []
        for chunk in chunks:
            pending.append(self.reduce_windows(chunk))
            if sum(reduced.numel() for reduced in pending) >= _BATCH_ENTRIES:
                encoded.append(self.encode_matrices(torch.cat(pending)))
                pending.clear()
        if pending:
            encoded.append(self.encode_matrices(torch.cat(pending)))
        return torch.cat(encoded)

    def shift_features(self, features: Tensor) -> Tensor:
        """Map the ``(windows, features)`` ``features`` of one run to the points to cluster."""
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class NeuralStates(RunClustering):
    """Each of up to ``n_steps`` trains on ``batch_size`` random volumes of one run, on ``device``.

    ``n_steps=0`` leaves the network untrained. ``learning_rate`` is the optimiser's step size. A
    ``validation_fraction`` of the subjects is held out for early stopping, if that is one subject
    or more. With a ``checkpoint``, an interrupted ``fit`` resumes.
    """

    stored_keys: ClassVar[Mapping[str, str]] = {
        **RunClustering.stored_keys,
        "validation_losses_": "validation",
    }

    n_steps: int = 1500
    batch_size: int = 32
    learning_rate: float = 0.005
    validation_fraction: float = 0.125
    device: str = "cpu"
    checkpoint: Checkpoint | None = None

    def copy_untrained(self) -> Self:
        """Return a copy with the network's initial weights: a baseline for the trained model."""
        self._check_fitted()
        untrained_model = copy.copy(self)
        untrained_model._initialise_network(len(self.centroids_))
        return untrained_model

    def get_stored_parameters(self) -> dict[str, Any]:
        """Return the parameters to store, which are all but ``device`` and ``checkpoint``."""
        values = RunClustering.get_stored_parameters(replace(self, checkpoint=None))
        return {name: values[name] for name in values if name not in ("device", "checkpoint")}

    def summary(self) -> dict[str, Any]:
        """Return the number of weights, the number of steps run, and the step of the weights."""
        self._check_fitted()
        best_step = len(self.losses_)
        if len(self.validation_losses_):
            best_index = int(self.validation_losses_.argmin())
            best_step = min(best_step, VALIDATION_INTERVAL * (best_index + 1))
        size = sum(weights.numel() for weights in self.network_.parameters())
        steps = {"steps_run": len(self.losses_), "step_kept": best_step}
        return super().summary() | {"n_parameters": size} | steps

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the network's weights and the fitted arrays, with ``prefix`` before each key."""
        arrays = super().to_arrays(prefix)
        return get_weights(self.network_, prefix) | arrays

    def set_arrays(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        """Restore the fitted state from the ``arrays`` whose keys start with ``prefix``."""
        super().set_arrays(arrays, prefix)
        self._initialise_network(len(self.centroids_))
        set_weights(self.network_, arrays, prefix)
        return self

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_integer("n_steps", self.n_steps, 0)
        check_integer("batch_size", self.batch_size, 2)
        check_positive("learning_rate", self.learning_rate)
        check_non_negative("validation_fraction", self.validation_fraction, limit=1)
        try:
            torch.empty(0, device=self.device)
        except (AssertionError, RuntimeError, TypeError) as error:
            raise DataError(f"device is {self.device!r}, which torch cannot use: {error}") from None

    def _create_network(self, n_states: int, generator: torch.Generator) -> WindowNetwork:
        raise NotImplementedError

    def _compute_loss(self, windows: Windows, centres: np.ndarray, codes: Tensor) -> Tensor:
        raise NotImplementedError

    def _create_trainer(self) -> Trainer:
        optimiser = torch.optim.Adam(self.network_.parameters(), self.learning_rate)
        return Trainer(self.network_, optimiser, max_norm=1)

    def _initialise_network(self, n_states: int) -> None:
        generator = torch.Generator().manual_seed(int(self.seed))
        self.network_ = self._create_network(n_states, generator).to(self.device)

    def _fit_embedding(self, training_set: StateTrainingSet, n_states: int) -> None:
        self._initialise_network(n_states)
        training_runs, validation_runs = self._split_validation_runs(training_set)
        compute_batch_loss = self._create_batch_loss(training_set)

        def compute_step_loss(step: int) -> Tensor:
            rng = create_rng(self.seed, f"step {step}")
            return compute_batch_loss(int(rng.choice(training_runs)), rng)

        def compute_validation_loss() -> float:
            rng = create_rng(self.seed, "batches")
            indices = np.resize(validation_runs, _VALIDATION_BATCHES)
            losses = [compute_batch_loss(i, rng).item() for i in indices]
            return float(np.mean(losses))

        trainer = self._create_trainer()
        validator = compute_validation_loss if validation_runs else None
        trainer.fit(self.n_steps, compute_step_loss, validator, self.checkpoint)
        self.losses_ = np.array(trainer.losses)
        self.validation_losses_ = np.array(trainer.validation_losses)

    def _split_validation_runs(self, training_set: StateTrainingSet) -> tuple[list[int], list[int]]:
        """Return the indices of the training runs, and those of the validation subjects' runs."""
        all_indices = range(len(training_set))
        indices = training_set.find_multistate_runs() if self.needs_states else all_indices
        run_subjects = [training_set.subjects[index] for index in indices]
        folds = assign_subject_folds(
            run_subjects, len(run_subjects), create_rng(self.seed, "validation")
        )
        n_held_out = min(int(self.validation_fraction * len(folds)), len(folds) - 1)
        validation_runs = [indices[index] for fold in folds[:n_held_out] for index in fold]
        return sorted(set(indices) - set(validation_runs)), validation_runs

    def _create_batch_loss(
        self, training_set: StateTrainingSet
    ) -> Callable[[int, np.random.Generator], Tensor]:
        """Return the function that draws a batch from the run at an index, and gives its loss."""
        return partial(self._compute_batch_loss, training_set)

    def _compute_batch_loss(
        self, training_set: StateTrainingSet, index: int, rng: np.random.Generator
    ) -> Tensor:
        run = training_set.load_run(index)
        codes = training_set.encode_states(index)[run.sample_mask]
        eligible_volumes = np.flatnonzero((codes >= 0) | (not self.needs_states))
        centres = rng.permutation(eligible_volumes)[: self.batch_size]
        windows = self._create_windows(run)
        return self._compute_loss(windows, centres, self._to_tensor(codes[centres]))

    def _compute_features(self, windows: Windows, centres: np.ndarray) -> Tensor:
        centres, inverse = windows.deduplicate_centres(centres)
        features = self.network_(map(self._to_tensor, windows.iterate_chunks(centres)))
        return features[self._to_tensor(inverse)]

    def _compute_points(self, windows: Windows, centres: np.ndarray) -> Tensor:
        return self.network_.shift_features(self._compute_features(windows, centres))

    @torch.no_grad()
    def _embed_windows(self, windows: Windows) -> np.ndarray:
        return self._compute_points(windows, np.arange(len(windows))).cpu().numpy()

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)
