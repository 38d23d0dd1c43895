import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.cifti2 import BrainModelAxis
from scipy import ndimage, sparse, spatial, stats

from bidsapp.activation import tiles
from bidsapp.activation.basis import GroupBasis, pair_homologues
from bidsapp.activation.estimator import MapTrainingSet
from bidsapp.activation.features import NO_HEMISPHERE
from bidsapp.activation.stack.template import GroupTemplate
from bidsapp.activation.subcortex import N_PARTS, compute_subcortical_parts
from bidsapp.activation.summary import concatenate_summaries, summarise_run, summarise_runs
from bidsapp.core.arrays import compute_correlation, copy_as_float32
from bidsapp.core.decomposition import approximate_principal_maps
from bidsapp.core.space import Grayordinates, Parcels, Voxels
from bidsapp.core.sphere import compute_left_sphere, count_sphere_vertices
from bidsapp.errors import DataError
from tests.activation import reference


def make_grayordinates(n_divisions=8):
    """Two spheres with different medial walls, and 125 voxels per subcortical structure."""
    sphere = compute_left_sphere(count_sphere_vertices(n_divisions))
    parts = [
        BrainModelAxis.from_surface(np.flatnonzero(sphere[:, 0] < wall), len(sphere), name)
        for name, wall in {"CORTEX_LEFT": 0.9, "CORTEX_RIGHT": 0.8}.items()
    ]
    affine = np.diag([2.0, 2, 2, 1])
    affine[0, 3] = -11
    for index, name in enumerate(N_PARTS):
        for hemisphere, x in {"LEFT": 0, "RIGHT": 7}.items():
            mask = np.zeros((12, 40, 5), bool)
            mask[x : x + 5, 5 * index : 5 * index + 5] = True
            parts.append(BrainModelAxis.from_mask(mask, f"{name}_{hemisphere}", affine))
    return Grayordinates.from_layout(sum(parts[1:], parts[0]))


def make_mirrored_volume():
    affine = np.diag([4.0, 4, 5, 1])
    affine[0, 3] = -30
    return Voxels(np.ones((16, 10, 8), bool), affine)


def make_blobs(space, centres, radius):
    points = np.column_stack([-np.abs(space.coordinates[:, 0]), space.coordinates[:, 1:]])
    return np.exp(-((spatial.distance.cdist(centres, points) / radius) ** 2))


def simulate_rest(rng, networks, n_volumes=80):
    noise = rng.normal(size=(n_volumes, networks.shape[1]))
    return 3 * rng.normal(size=(n_volumes, len(networks))) @ networks + noise


def test_features_from_summaries_equal_those_from_concatenated_runs(rng):
    space = make_grayordinates()
    networks = (rng.random((5, space.size)) < 0.12).astype(float)
    runs = [simulate_rest(rng, networks), 3 * simulate_rest(rng, networks, 50) + 7]
    summary = summarise_runs(runs, space)
    basis = GroupBasis(n_components=5).fit([summary])
    hemisphere_masks = (
        basis.map_hemispheres_[basis.map_hemispheres_ != NO_HEMISPHERE, None] == basis.hemispheres_
    )
    concatenated = np.vstack([stats.zscore(run) for run in runs])
    expected = reference.compute_features(concatenated, basis.maps_, hemisphere_masks)
    np.testing.assert_allclose(basis.transform(summary).connectivity, expected, atol=2e-3)
    assert len(expected) == len(hemisphere_masks) + 32
    assert summary.explained_variance_ratio == pytest.approx(1)
    assert runs[1].mean() > 6  # The input is not modified.


@pytest.mark.parametrize(("n_runs", "n_volumes"), [(4, 1200), (1, 2500)])
def test_features_from_low_rank_summaries_approximate_exact_ones(rng, n_runs, n_volumes):
    space = Parcels(tuple(map(str, range(3000))), hemispheres=np.repeat(["L", "R"], 1500))
    networks = 0.4 * (rng.random((12, 3000)) < 0.1)
    halves = np.vstack([networks * (space.hemispheres == hemisphere) for hemisphere in "LR"])
    noise = rng.normal(size=(n_runs, n_volumes, 3000))
    runs = stats.zscore(rng.normal(size=(n_runs, n_volumes, 24)) @ halves + noise, axis=1)
    exact = concatenate_summaries(
        [summarise_run(run.copy(), space, rank=n_volumes) for run in runs], space
    )
    stored = summarise_runs(runs, space)
    assert len(stored.maps) == pytest.approx(len(exact.maps) / 2, abs=3)
    basis = GroupBasis(n_components=12).fit([stored])
    first, second = (basis.transform(summary, False).connectivity.T for summary in (exact, stored))
    assert compute_correlation(first, second).diagonal().min() > 0.99


@pytest.mark.parametrize("space_type", ["cifti", "volume"])
def test_basis_pairs_symmetric_networks_and_drops_unilateral_ones(rng, space_type):
    if space_type == "cifti":
        space, radius = make_grayordinates(), 30
        centres = space.coordinates[np.flatnonzero(np.isin(space.vertices, [1, 2, 3, 5, 6, 9]))[:6]]
    else:
        space, radius = make_mirrored_volume(), 7
        centres = [(x, y, z) for x, z in [(-24, 8), (-10, 28)] for y in (4, 18, 32)]
    true_maps, left = make_blobs(space, centres, radius), space.hemispheres == "L"
    networks = np.vstack([true_maps[[0, 1, 2, 4, 3]] * left, true_maps[[0, 1, 2, 4, 5]] * ~left])
    summaries = (summarise_runs([simulate_rest(rng, networks)], space) for _ in range(8))
    basis = GroupBasis(n_components=5, group_rank=30, subject_rank=20).fit(summaries)
    matches = compute_correlation(
        basis.maps_[basis.map_hemispheres_ != NO_HEMISPHERE].T, networks.T
    )
    assert matches.max(axis=1).min() > 0.85
    left_matches, right_matches = matches.argmax(axis=1).reshape(2, -1)
    assert (sorted(left_matches), list(right_matches - 5)) == ([0, 1, 2, 3], list(left_matches))


def test_asymmetric_hemispheres_retain_all_components():
    left, right = 3 * np.eye(4, 12), 3 * np.eye(4, 12, 3)
    assert [len(maps) for maps in pair_homologues(left, right, np.arange(12))] == [4, 4]


def test_subcortical_parts_match_simulated_sources(rng):
    space = make_grayordinates()
    putamen, thalamus = (
        np.flatnonzero(space.structures == f"CIFTI_STRUCTURE_{name}_LEFT")
        for name in ("PUTAMEN", "THALAMUS")
    )
    true_maps = np.zeros((5, space.size))
    for row, voxels in zip(
        true_maps, [putamen[:50], putamen[50:], *thalamus[:45].reshape(3, 15)], strict=True
    ):
        row[voxels] = 1
    parts = compute_subcortical_parts(simulate_rest(rng, true_maps, 200), space, rng)
    assert all(len(set(space.structures[part != 0])) == 1 for part in parts)
    assert compute_correlation(true_maps[:2].T, parts.T).max(axis=1).min() > 0.999
    assert (
        compute_correlation(true_maps[2:, thalamus].T, parts[:, thalamus].T).max(axis=1).min() > 0.9
    )


def test_coverage_ignores_parcels_missing_in_all_training_subjects(rng):
    runs = rng.normal(size=(3, 60, 50))
    runs[:, :, 20:] = np.nan
    basis = GroupBasis().fit(summarise_runs([run]) for run in runs)
    assert basis.transform(summarise_runs(runs[:1])).covered.tolist() == [True] * 20 + [False] * 30
    runs[0, :, 8:] = np.nan
    with pytest.raises(DataError, match="cover only 40%"):
        basis.transform(summarise_runs(runs[:1]))


@given(st.integers(0, 99), st.integers(5, 300), st.integers(5, 300))
def test_leading_maps_preserve_the_gram_matrix_of_low_rank_data(seed, n_rows, n_columns):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_rows, 4)) @ rng.normal(size=(4, n_columns))
    maps = approximate_principal_maps(values, 6)
    assert len(maps) <= 6
    np.testing.assert_allclose(maps.T @ maps, values.T @ values, atol=1e-6)


def test_tiles_are_contiguous_with_fifty_per_cortex_and_separate_subcortex(rng):
    space = make_grayordinates(24)
    size = tiles.compute_default_tile_size(space, 20)
    first, second = (tiles.draw_tiles(space, space.coordinates, size, rng) for _ in range(2))
    assert (first != second).mean() > 0.5
    for cortex in space.layout.nvertices:
        assert len(set(first[space.structures == cortex])) == pytest.approx(50, abs=1)
    for tile in tiles.get_tile_indices(first):
        assert len(set(space.hemispheres[tile])) == len(set(space.vertices[tile] < 0)) == 1
        neighbours = spatial.distance.squareform(
            spatial.distance.pdist(space.coordinates[tile]) < 7
        )
        assert sparse.csgraph.connected_components(neighbours)[0] == 1


def test_voxel_tiles_do_not_cross_a_mask_gap(rng):
    mask = np.ones((16, 10, 8), bool)
    mask[:, 5, 1:] = False
    space = Voxels(mask, make_mirrored_volume().affine)
    labels = space.unmask(tiles.draw_tiles(space, space.coordinates, 100, rng), -1)
    assert [ndimage.label(labels == tile)[1] for tile in range(12)] == [1] * 12


def test_modes_do_not_depend_on_run_count(rng):
    run = simulate_rest(rng, rng.normal(size=(3, 40)))
    once, twice = summarise_runs([run]), summarise_runs([run, run])
    first, second = (GroupBasis().fit([once]).transform(summary).modes for summary in (once, twice))
    assert first.shape == second.shape
    for modes in (first, second):
        np.testing.assert_allclose(modes.T @ modes, np.corrcoef(run.T), atol=1e-4)


def test_basis_accepts_a_one_parcel_hemisphere_and_rejects_a_one_parcel_space(rng):
    space = Parcels(tuple("abcd"), np.array(list("LRRR")), rng.normal(size=(4, 3)))
    summary = summarise_runs([rng.normal(size=(50, 4))], space)
    assert np.isfinite(GroupBasis().fit([summary]).transform(summary).connectivity).all()
    with pytest.raises(DataError, match="too few locations"):
        GroupBasis().fit([summarise_runs([rng.normal(size=(50, 1))])])


def test_uncovered_structure_gives_zero_features_and_zero_deviation(rng):
    space = make_grayordinates()
    runs = [simulate_rest(rng, rng.normal(size=(3, space.size))) for _ in range(3)]
    runs[2][:, np.strings.find(space.structures, "CEREBELLUM") >= 0] = np.nan
    summaries = [summarise_runs([run], space) for run in runs]
    subjects = list(map(GroupBasis().fit(summaries).transform, summaries))
    assert [subject.missing_features.sum() for subject in subjects] == [0, 0, 6]
    template = GroupTemplate().fit(
        MapTrainingSet.from_subjects(subjects, np.zeros((3, 1, space.size)))
    )
    is_missing = subjects[2].missing_features
    assert not template.compute_deviation(subjects[2]).features[:, is_missing].any()
    expected = np.mean([subject.connectivity[is_missing] for subject in subjects[:2]], axis=0)
    np.testing.assert_allclose(template.features_[:, is_missing], expected.T, atol=1e-6)


def test_copy_finite_converts_every_finite_float16_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    copy_as_float32(halves, widened := np.empty(len(halves), np.float32))
    assert widened.tobytes() == halves.astype(np.float32).tobytes()
