"""Statistics of the group quality report."""

import numpy as np
from scipy import stats

from bidsapp.workflows.cohort.report import compute_qcfc


def test_motion_relation_is_pearson_r_over_subjects_with_the_edge(rng):
    motion, edges = rng.uniform(0.1, 0.4, 9), rng.normal(size=(9, 3))
    edges[:2, 1], edges[:5, 2] = np.nan, np.nan
    expected = [stats.pearsonr(motion[n:], edges[n:, n // 2])[0] for n in (0, 2)]
    np.testing.assert_allclose(compute_qcfc(zip(motion, edges, strict=True)), [*expected, np.nan])
