"""Both levels on real time series."""

from bidsapp.cli.app import main
from tests.helpers import find_single_file, read_tsv


def compute_mean_scores(dataset, table_name, *options):
    output_directory = dataset.parent / "out"
    for level in ("participant", "group"):
        assert (
            main(
                [
                    str(dataset),
                    str(output_directory),
                    level,
                    *options,
                    "--nprocs",
                    "1",
                    "--no-reports",
                ]
            )
            == 0
        )
    return (
        read_tsv(output_directory / "group" / table_name).groupby("model").mean(numeric_only=True)
    )


def test_working_memory_is_clustered_and_decoded(extract_dataset):
    options = ("--n-states", "12", "--training-steps", "400")
    scores = compute_mean_scores(
        dataset := extract_dataset("hcp-wm"), "states_metrics.tsv", *options
    )
    assert scores.purity["geometric"] > max(0.85, scores.purity["untrained"] + 0.05)
    assert scores.accuracy["decoder"] > 0.9
    assert scores.accuracy["time_only"] > 0.98
    orders = read_tsv(dataset.parent / "out/group/states_orders.tsv")
    differing = orders.query("volumes == 'differing'").groupby("model").accuracy.mean()
    assert differing["decoder"] > max(0.58, differing["majority"] + 0.3)
    reliability = read_tsv(find_single_file(dataset.parent / "out/group", "*_reliability.tsv"))
    assert reliability.query("level == 'region'").r.mean() > 0.6


def test_hmm_states_match_four_tasks(extract_dataset):
    options = ("--state-model", "hmm", "--n-states", "4")
    scores = compute_mean_scores(extract_dataset("multitask"), "states_metrics.tsv", *options)
    assert scores.ari["hmm"] > scores.ari["equal_cut"] + 0.25


def test_rest_identifies_held_out_subjects_task_maps(extract_dataset):
    scores = compute_mean_scores(
        extract_dataset("hcp-rest-task"), "activation_metrics.tsv", "--analysis", "activation"
    )
    assert scores.identification["glm"] > 2 * scores.identification["group_mean"]
    assert scores.correlation["glm"] > 0.55
    assert scores.correlation["stack"] > scores.correlation["group_mean"] + 0.007
    assert scores.identification["stack"] > 0.7
