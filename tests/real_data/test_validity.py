"""Random designs on real data must give the nominal false positive rate."""

import pytest

from benchmarks.validity import load_null_data, measure_false_positives


@pytest.fixture(scope="module")
def null_data(real_data):
    return dict(load_null_data(real_data))


@pytest.mark.parametrize("block_seconds", [0, 20])
@pytest.mark.parametrize(
    "name",
    ["`hcp-rest-task`, 400 volumes", "`song`", "`psilocybin`", "sub-01_task-motor_acq-still"],
)
def test_false_positives_are_nominal(null_data, name, block_seconds):
    runs = null_data[name]
    rate_at_05, rate_at_001 = measure_false_positives(runs, block_seconds, max(40, 3 * len(runs)))
    assert 0.03 <= rate_at_05 <= 0.075
    assert rate_at_001 <= 0.005
