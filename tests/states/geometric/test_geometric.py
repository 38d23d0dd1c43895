import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from bidsapp.core.device import configure_torch
from bidsapp.errors import DataError
from bidsapp.io.checkpoints import CheckpointFile
from bidsapp.states import attention
from bidsapp.states.baselines import cut_into_segments
from bidsapp.states.geometric import GeometricStates
from bidsapp.states.network import Architecture
from bidsapp.states.neural import training
from bidsapp.states.runs import StandardisedRun
from bidsapp.states.training_set import StateTrainingSet
from bidsapp.states.windows import Windows
from tests.states.simulation import StateSimulator

SIMULATOR = StateSimulator()


@pytest.fixture(scope="module")
def model():
    return GeometricStates(n_steps=200).fit(*SIMULATOR.simulate_runs(range(8)))


def test_model_beats_both_baselines_with_consistent_state_numbers(model):
    assert (
        SIMULATOR.compute_ari(model.predict)
        > SIMULATOR.compute_ari(model.copy_untrained().predict) + 0.3
    )
    assert (
        SIMULATOR.compute_ari(model.predict)
        > SIMULATOR.compute_ari(lambda run: cut_into_segments(len(run), 3)) + 0.3
    )
    assert SIMULATOR.compute_accuracy(model) > 0.85


def test_training_improves_attention_auc_for_simulated_edges(model):
    def compute_auc(network):
        maps, edges = network.attention(*SIMULATOR.simulate_run(50)), np.triu_indices(24, 1)
        expected = [(modules[:, None] == modules)[edges] for modules in SIMULATOR.modules]
        return np.mean(
            [roc_auc_score(p, maps[n][edges]) for p, n in zip(expected, "abc", strict=True)]
        )

    assert compute_auc(model) > max(0.93, compute_auc(model.copy_untrained()))


def test_attention_finds_the_activated_regions(rng):
    simulator = StateSimulator(120, coupling=0)
    simulator.means = np.eye(3).repeat(4, axis=1) @ np.eye(12, 120, 50)
    model = GeometricStates(n_steps=100).fit(*simulator.simulate_runs(range(6)))
    held_out = zip(*simulator.simulate_runs(range(100, 104)), strict=True)
    maps = (np.array([*model.attention(*run).values()]) for run in held_out)
    regions = attention.compute_contrasts(maps, np.full(120, "all"))["region"]
    strongest = np.sort(regions.mean.argsort(axis=1)[:, -4:])
    np.testing.assert_array_equal(strongest.ravel(), np.arange(50, 62))


def test_a_condition_that_a_run_lacks_gets_no_cluster(model):
    run, states = SIMULATOR.simulate_run(40, n_visits=4)
    predicted = model.conditions_[model.predict(run[states != "c"]) - 1]
    assert np.mean(predicted == states[states != "c"]) > 0.85


def test_noise_is_labelled_at_chance(model, rng):
    runs, states = SIMULATOR.simulate_runs(range(50, 62))
    assert model.score([rng.normal(size=run.shape) for run in runs], states) < 0.45


@pytest.mark.parametrize(("lengths", "expected"), [((5, 6), 3), ((40, 41), 20), ((200, 201), 60)])
def test_default_window_follows_the_blocks(lengths, expected):
    runs, states = StateSimulator(lengths=lengths).simulate_runs(range(4), n_visits=1)
    model = GeometricStates(n_steps=0).fit(runs, states)
    assert model.summary()["window"] == expected
    assert len(model.predict(runs[0][:15])) == 15
    assert GeometricStates.paper().window == 20


def test_convolution_options_are_rejected_with_heads():
    with pytest.raises(DataError, match="window_mean is False, which needs head_size=None"):
        GeometricStates(architecture=Architecture(window_mean=False)).fit(
            *SIMULATOR.simulate_runs([0])
        )


def test_attention_is_nan_for_uncovered_regions(model):
    run, states = SIMULATOR.simulate_run(21)
    run[[3, 50]], run[:, 7] = np.nan, np.nan
    maps = model.attention(run, states)
    assert list(maps) == ["a", "b", "c"]
    assert np.flatnonzero(np.isnan(maps["a"].diagonal())).tolist() == [7]
    assert 0 <= np.nanmin(maps["a"]) < np.nanmax(maps["a"]) <= 1


def test_attention_accepts_integer_labels_and_reorders_columns():
    runs, states = SIMULATOR.simulate_runs(range(2))
    frames, codes = list(map(pd.DataFrame, runs)), np.unique(states[0], return_inverse=True)[1]
    model = GeometricStates(n_steps=0).fit(frames, states)
    expected = dict(enumerate(model.attention(runs[0], states[0]).values()))
    np.testing.assert_equal(model.attention(frames[0].iloc[:, ::-1], states=codes), expected)
    with pytest.raises(DataError, match="states has 5 labels; expected"):
        model.attention(runs[0], codes[:5])


def test_attention_fractions_count_only_strongest_edges():
    matrix = np.full((10, 10), 0.1)
    matrix[:4, :4], matrix[9], matrix[:, 9] = 0.9, np.nan, np.nan
    regions = attention.compute_region_fractions(matrix)
    np.testing.assert_allclose(regions, [0.25] * 4 + [0] * 5 + [np.nan])
    table = attention.compute_network_fractions(regions, np.repeat(["x", "y"], [3, 7]))
    np.testing.assert_allclose(table[["share", "share_by_size"]], [[0.75, 3 / 9], [0.25, 6 / 9]])


@pytest.mark.parametrize(
    "variant",
    [
        GeometricStates.paper(n_steps=20),
        GeometricStates(n_steps=20, architecture=Architecture(attention=False)),
        GeometricStates(n_steps=20, architecture=Architecture(cnn=False)),
    ],
)
def test_the_preset_and_the_ablations_train_and_restore(variant):
    arrays, (run, states) = (
        variant.fit(*SIMULATOR.simulate_runs(range(2))).to_arrays(),
        SIMULATOR.simulate_run(9),
    )
    names = {name.partition(".")[0] for name, _ in variant.network_.named_parameters()}
    assert bool(names & {"attention", "filters"}) == variant.architecture.attention
    assert bool(names & {"convolution", "kernels"}) == variant.architecture.cnn
    assert bool(variant.attention(run, states)) == variant.architecture.attention
    restored = GeometricStates.from_parameters(variant.get_stored_parameters()).set_arrays(arrays)
    np.testing.assert_array_equal(restored.predict(run), variant.predict(run))


def test_validation_split_holds_out_whole_subjects():
    runs, states = SIMULATOR.simulate_runs(range(16))
    subjects = np.arange(16) // 2
    training_runs, validation_runs = GeometricStates()._split_validation_runs(
        StateTrainingSet(runs, states, subjects)
    )
    assert (len(training_runs), len(validation_runs), len(set(subjects[validation_runs]))) == (
        14,
        2,
        1,
    )
    assert sorted(training_runs + validation_runs) == list(range(16))


def test_early_stopping_restores_best_weights():
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)
    trainer = training.Trainer(network, torch.optim.SGD(network.parameters(), 0.01), max_norm=9)
    trainer.fit(5000, lambda step: -network.weight.sum(), lambda: abs(network.weight.item() - 1))
    assert network.weight.item() == pytest.approx(1, abs=1e-3)
    assert len(trainer.losses) == 100 + training.PATIENCE * training.VALIDATION_INTERVAL


def test_an_interrupted_fit_resumes_to_the_same_arrays(tmp_path):
    class InterruptingCheckpoint(CheckpointFile):
        def save(self, arrays):
            super().save(arrays)
            saved_steps.append(len(arrays["losses"]))
            if len(saved_steps) == 1:
                raise KeyboardInterrupt

    data, saved_steps, checkpoint = (
        SIMULATOR.simulate_runs(range(8)),
        [],
        InterruptingCheckpoint(tmp_path / "c.npz", "cache key"),
    )
    with pytest.raises(KeyboardInterrupt):
        GeometricStates(n_steps=70, checkpoint=checkpoint).fit(*data)
    resumed = GeometricStates(n_steps=70, checkpoint=checkpoint).fit(*data)
    assert saved_steps == [50, 70]
    np.testing.assert_equal(resumed.to_arrays(), GeometricStates(n_steps=70).fit(*data).to_arrays())
    assert CheckpointFile(checkpoint.path, "another cache key").load() is None
    checkpoint.path.write_bytes(b"PK\x03\x04")
    assert checkpoint.load() is None


def test_a_window_is_the_correlation_around_its_centre(rng):
    values = rng.normal(size=(50, 4))
    first, middle = Windows(StandardisedRun(values), 10).compute_correlations(np.array([0, 20]))
    np.testing.assert_allclose(first, np.corrcoef(values[:10].T) + 1e-4 * np.eye(4), atol=1e-6)
    np.testing.assert_allclose(middle, np.corrcoef(values[15:25].T) + 1e-4 * np.eye(4), atol=1e-6)


def test_fit_rejects_too_few_regions():
    with pytest.raises(DataError, match="at least 10 parcels"):
        GeometricStates.paper().fit(*StateSimulator(9).simulate_runs([0]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
def test_cuda_predictions_match_cpu(model):
    on_gpu = GeometricStates(n_steps=200, device=configure_torch("cuda", 1))
    assert SIMULATOR.compute_accuracy(on_gpu.fit(*SIMULATOR.simulate_runs(range(8)))) > 0.85
    run, _ = SIMULATOR.simulate_run(30)
    assert np.mean(on_gpu.set_arrays(model.to_arrays()).predict(run) == model.predict(run)) > 0.99
