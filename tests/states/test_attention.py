import numpy as np
from scipy import stats

from bidsapp.states import attention

NETWORKS = np.array(list("yyxxx"))


def test_contrast_intervals_equal_scipys(rng):
    maps = rng.random((7, 3, 5, 5))
    maps[0, 2] = np.nan
    maps[1, :, 4] = maps[1, :, :, 4] = np.nan
    edges = maps[:, 0] - maps[:, 1:].mean(axis=1)
    edges[0] = maps[0, 0] - maps[0, 1]
    regions = np.where(np.isnan(edges[..., 0]), np.nan, np.nansum(edges, 2))
    networks = np.c_[regions[:, :2].mean(1), np.nanmean(regions[:, 2:], 1)]
    contrasts = attention.compute_contrasts(maps, NETWORKS)
    for level, values in zip(attention.LEVELS, (edges, regions, networks), strict=True):
        interval = stats.ttest_1samp(values, 0, nan_policy="omit").confidence_interval()
        expected = [np.nanmean(values, 0), *interval]
        np.testing.assert_allclose(np.array(contrasts[level])[:, 0], expected, atol=1e-5)


def test_one_subject_has_no_interval(rng):
    contrast = attention.compute_contrasts(rng.random((1, 3, 5, 5)), NETWORKS)["region"]
    assert np.isfinite(contrast.mean).all()
    assert np.isnan(contrast.ci_low).all()


def test_swapped_and_missing_states_do_not_match(rng):
    first = rng.normal(size=(4, 50))
    second = first[[0, 2, 1, 3]] + 0.1 * rng.normal(size=(4, 50))
    first[3] = second[:, 7] = np.nan
    table = attention.compare_contrasts(first, second)
    assert table.matched.tolist() == [True, False, False, False]
    assert table.r[0] > 0.98
    assert np.isnan(table.r[3])
