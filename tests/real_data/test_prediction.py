"""``stack`` and the range check on held-out HCP subjects."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest

from benchmarks.activation.accuracy import load_hcp_data, score_trust
from bidsapp import GroupBasis, Stack, summarise_runs
from bidsapp.core.space import create_unnamed_parcels
from bidsapp.core.training_range import RunProfile, TrainingRange


@pytest.fixture(scope="module")
def hcp_data(real_data):
    return load_hcp_data()


def test_stack_beats_the_mean_and_its_intervals_cover_with_a_quarter_of_the_rest(hcp_data):
    """Each half trains in turn, as subjects differ in their noise, and so in their coverage."""
    (runs, maps), rows = hcp_data, []
    for training, test in permutations([slice(10), slice(10, 20)]):
        summaries = [summarise_runs([run]) for run in runs[training]]
        basis = GroupBasis().fit(summaries)
        stack = Stack(n_folds=3).fit(basis.transform(summaries), maps[training])
        for length, (run, observed) in product(
            (1195, 299), zip(runs[test], maps[test], strict=True)
        ):
            rest = basis.transform(summarise_runs([run[:length]]))
            rows.append({"volumes": length} | score_trust(stack, rest, observed, 1))
    means = pd.DataFrame(rows).groupby("volumes").mean()
    assert (means.gain[1195] > 0.014, means.gain[299] > 0.008) == (True, True)
    assert means.coverage.between(0.87, 0.93).all()


def test_held_out_subjects_pass_the_range_check_unless_their_hemispheres_are_swapped(hcp_data):
    profiles = [RunProfile.from_series(run, 0.72) for run in hcp_data[0][:15]]
    limits = TrainingRange().fit(profiles, "abcdefghijklmno", create_unnamed_parcels(360), 860)
    for run in hcp_data[0][15:]:
        variants = (RunProfile.from_series(v, 0.72) for v in (run, run[:299], np.roll(run, 180, 1)))
        assert [len(limits.list_run_violations(profile)) for profile in variants] == [0, 0, 1]
