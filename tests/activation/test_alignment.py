"""DataFrame columns and parcels are matched by name."""

import numpy as np
import pandas as pd
import pytest

from bidsapp.activation.basis import GroupBasis
from bidsapp.activation.regressors.glm import TileGLM
from bidsapp.activation.summary import summarise_runs
from bidsapp.core.space import Parcels
from tests.activation.synthetic import simulate_study

RUNS, MAPS = simulate_study()
NAMES = tuple(f"parcel{index}" for index in range(RUNS.shape[2]))
SPACE = Parcels(NAMES)


def make_table(values, shift=0):
    """Return ``values`` with named columns, rotated by ``shift``."""
    return pd.DataFrame(values, columns=NAMES)[np.roll(NAMES, shift)]


def test_runs_take_the_column_order_of_the_first_table():
    summary = summarise_runs([RUNS[0], make_table(RUNS[1]), make_table(RUNS[2], 7)])
    assert summary.space.names == NAMES
    np.testing.assert_array_equal(summary.maps, summarise_runs(RUNS[:3]).maps)


def test_runs_take_the_order_of_a_given_space():
    summary = summarise_runs([make_table(RUNS[0], 7)], Parcels(NAMES[::-1]))
    np.testing.assert_array_equal(summary.maps, summarise_runs([RUNS[0, :, ::-1]]).maps)


def test_column_order_of_subjects_and_maps_does_not_affect_results():
    summaries = [summarise_runs([run], SPACE) for run in RUNS]
    rest = GroupBasis().fit_transform(summaries)
    expected = TileGLM().fit(rest, MAPS)
    shifted = [summarise_runs([make_table(run, shift)]) for shift, run in enumerate(RUNS)]
    shifted_rest = GroupBasis().fit_transform(shifted)
    tables = [make_table(maps, 3 + shift) for shift, maps in enumerate(MAPS)]
    model = TileGLM().fit(shifted_rest, tables)
    assert model.space_.names == shifted_rest[3].space.names == NAMES
    np.testing.assert_allclose(model.predict(shifted_rest), expected.predict(rest), atol=1e-3)
    assert model.score(rest, tables) == pytest.approx(expected.score(rest, MAPS), abs=1e-4)


def test_a_series_is_one_named_map():
    rest = GroupBasis().fit_transform([summarise_runs([run], SPACE) for run in RUNS])
    model = TileGLM().fit(rest, [make_table(maps, 5).iloc[0] for maps in MAPS])
    np.testing.assert_allclose(model.group_mean_[0], MAPS[:, 0].mean(axis=0), atol=1e-5)


def test_unnamed_arrays_match_a_named_basis_by_position():
    basis = GroupBasis().fit(summarise_runs([make_table(run)]) for run in RUNS)
    named, unnamed = basis.transform([summarise_runs(RUNS[:1], space) for space in (SPACE, None)])
    np.testing.assert_array_equal(unnamed.connectivity, named.connectivity)
    with pytest.raises(ValueError, match="summary has 39 locations; expected 40"):
        basis.transform(summarise_runs([RUNS[0, :, 1:]]))


def test_missing_names_raise():
    def rename_column(values):
        return make_table(values).rename(columns={"parcel3": "other"})

    message = r".*missing: parcel3; unexpected: other"
    summaries = [summarise_runs([run], SPACE) for run in RUNS]
    basis, renamed = GroupBasis().fit(summaries), summarise_runs([rename_column(RUNS[0])])
    with pytest.raises(ValueError, match=r"runs\[1\]" + message):
        summarise_runs([make_table(RUNS[0]), rename_column(RUNS[1])])
    with pytest.raises(ValueError, match=r"runs\[0\].*missing: parcel3; unexpected: none"):
        summarise_runs([make_table(RUNS[0]).drop(columns="parcel3")], SPACE)
    with pytest.raises(ValueError, match=r"summaries\[6\]" + message):
        GroupBasis().fit([*summaries, renamed])
    with pytest.raises(ValueError, match="summary" + message):
        basis.transform(renamed)
    with pytest.raises(ValueError, match=r"maps\[5\]" + message):
        TileGLM().fit(basis.transform(summaries), [*MAPS[:5], rename_column(MAPS[5])])


@pytest.mark.parametrize(
    ("runs", "space", "message"),
    [
        ([], None, "list of one or more runs"),
        (make_table(RUNS[0]), None, "runs has type DataFrame"),
        (RUNS[0], None, r"runs\[0\] has shape \(40,\)"),
        ([RUNS[0], RUNS[0, :, 1:]], None, r"runs\[1\] has 39 locations; expected 40"),
        ([RUNS[0, :1]], None, "1 uncensored volumes"),
        ([make_table(RUNS[0]).assign(parcel0="x")], None, "not a numeric array"),
        ([pd.DataFrame(np.eye(2), columns=["a", "a"])], None, r"duplicate column names \(a\)"),
        (RUNS, NAMES, "space has type tuple"),
    ],
)
def test_summarise_runs_rejects_invalid_input(runs, space, message):
    with pytest.raises(ValueError, match=message):
        summarise_runs(runs, space)
