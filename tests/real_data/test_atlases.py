"""The published atlases and the real 91k layout."""

import shutil

import nibabel
import numpy as np
import pytest
from scipy import signal, sparse

from bidsapp.activation.scores import compute_dice
from bidsapp.cli import fetch
from bidsapp.core.data import Maps
from bidsapp.core.sphere import compute_left_sphere
from bidsapp.errors import DataError
from bidsapp.io import atlases, cifti, images
from bidsapp.reports.views import create_view
from tests.helpers import (
    REST_RUN,
    SERIES_GLOB,
    find_single_file,
    read_tsv,
    serve_published_atlases,
    update_json,
)


@pytest.fixture
def published_atlases(real_data, mirror):
    serve_published_atlases(real_data, mirror)


@pytest.fixture(scope="module")
def layout(real_data):
    return cifti.read_space(real_data / "cifti/comet_one_frame.dtseries.nii")


@pytest.mark.usefixtures("published_atlases")
def test_shen_has_its_published_centroids_and_networks(real_data, app, tiny_images, tmp_path):
    assert fetch.main(["shen268", "schaefer100", "schaefer400"]) == 0
    assert app(tiny_images, tmp_path / "out", "participant", *REST_RUN, "--atlas", "shen268") == (
        0,
        [],
    )
    actual = read_tsv(tmp_path / "out/atlas-shen268_dseg.tsv")
    expected = read_tsv(real_data / "atlases/shen268_dseg.tsv")
    np.testing.assert_allclose(actual[list("xyz")], expected[list("xyz")], atol=0.021)
    assert list(actual.network) == list(expected.network)
    assert list(actual.hemisphere) == list(np.where(expected.x < 0, "L", "R"))
    assert read_tsv(find_single_file(tmp_path / "out", SERIES_GLOB)).notna().all().sum() > 260


@pytest.mark.usefixtures("published_atlases")
@pytest.mark.parametrize(
    ("size", "on_cifti"), [(100, False), (400, False), (200, True), (400, True)]
)
def test_schaefer_parcel_names_match_their_hemispheres(layout, size, on_cifti):
    atlas = atlases.load_atlas(f"schaefer{size}", space=layout if on_cifti else None)
    is_left = (
        np.bincount(atlas.labels, atlas.locations.hemispheres == "L") / np.bincount(atlas.labels)
        > 0.5
    )
    assert is_left.tolist() == ["_LH_" in name for name in atlas.parcels.names]
    assert (atlas.parcels.size, len(set(atlas.parcels.networks))) == (size, 17 if on_cifti else 7)


@pytest.mark.usefixtures("published_atlases")
def test_parcel_signals_are_recovered_from_91k_layout(app, real_data, layout, tmp_path, rng):
    labels = (
        nibabel.load(find_single_file(real_data / "atlases", "*100Parcels17*"))
        .get_fdata()[0]
        .astype(int)
    )
    axis, time_courses = layout.layout, rng.normal(size=(60, 101))
    on_right = axis.name == "CIFTI_STRUCTURE_CORTEX_RIGHT"
    values = time_courses[:, np.where(axis.surface_mask, labels[axis.vertex + 32492 * on_right], 0)]
    (func := tmp_path / "bids/sub-1/func").mkdir(parents=True)
    image = nibabel.Cifti2Image(values.astype("f4"), (nibabel.cifti2.SeriesAxis(0, 1, 60), axis))
    nibabel.save(image, func / "sub-1_task-rest_space-fsLR_den-91k_bold.dtseries.nii")
    update_json(func / "sub-1_task-rest_space-fsLR_den-91k_bold.json", RepetitionTime=2)
    options = "--atlas schaefer100 --denoising-method none --confounds none --no-bandpass"
    assert app(tmp_path / "bids", tmp_path / "out", "participant", *options.split()) == (0, [])
    expected = signal.detrend(time_courses[:, 1:], axis=0)
    np.testing.assert_allclose(
        read_tsv(find_single_file(tmp_path / "out", SERIES_GLOB)), expected, atol=1e-4
    )


@pytest.mark.parametrize(("side", "mirror_x"), [("L", 1), ("R", -1)])
def test_computed_sphere_matches_hcp_sphere(real_data, side, mirror_x):
    points = nibabel.load(real_data / f"cifti/{side}.sphere.32k_fs_LR.surf.gii").darrays[0].data
    assert (
        np.linalg.norm(100 * compute_left_sphere(32492) * [mirror_x, 1, 1] - points, axis=1).max()
        < 2
    )


def test_builtin_91k_atlas_is_contiguous_symmetric_and_has_pinned_fingerprint(real_data, layout):
    atlas = atlases.load_atlas("builtin", space=layout)
    assert (atlas.locations.size, len(set(atlas.labels))) == (91282, 268)
    triangles = nibabel.load(real_data / "cifti/L.sphere.32k_fs_LR.surf.gii").darrays[1].data
    edges = np.vstack([triangles[:, pair] for pair in ([0, 1], [1, 2], [2, 0])])
    hemisphere_labels = np.full((2, 32492), -1)
    for labels, side in zip(hemisphere_labels, ("LEFT", "RIGHT"), strict=True):
        in_structure = layout.structures == f"CIFTI_STRUCTURE_CORTEX_{side}"
        labels[layout.vertices[in_structure]] = atlas.labels[in_structure] % 134
        within_parcel_edges = edges[labels[edges[:, 0]] == labels[edges[:, 1]]]
        graph = sparse.coo_array(
            (np.ones(len(within_parcel_edges)), tuple(within_parcel_edges.T)), (32492, 32492)
        )
        components = sparse.csgraph.connected_components(graph, directed=False)[1]
        assert len(set(components[labels >= 0])) == len(set(labels[labels >= 0]))
    assert np.mean(hemisphere_labels[0] == hemisphere_labels[1]) > 0.99
    assert atlases.compute_atlas_hash(atlas) == "61f60a79c52583db48cae6faab8ae506"


def test_cifti_1_is_rejected_with_conversion_hint(real_data, tmp_path):
    path = shutil.copy(
        find_single_file(real_data / "cifti", "cifti1*"), tmp_path / "old.dscalar.nii"
    )
    with pytest.raises(DataError, match=r"old\.dscalar\.nii is a CIFTI-1 file.*wb_command"):
        images.read_map(path)


def test_cifti_and_volume_views_render_networks_at_same_pixels(real_data, layout):
    patterns = ("*100Parcels17Networks*.dlabel.nii", "Schaefer2018_100*.nii.gz")
    surface, volume = (
        atlases.load_atlas(str(find_single_file(real_data / "atlases", p))) for p in patterns
    )
    rows = find_single_file(real_data / "atlases", "Schaefer2018_100*.txt").read_text().splitlines()
    renderings = []
    for atlas, names, space in (
        (surface, surface.parcels.names, layout),
        (volume, rows, volume.locations.get_full_space()),
    ):
        codes = np.array([("H_Vis" in name) + 2 * ("SomMot" in name) for name in names])
        view = create_view(space, is_mni=True, with_surface=True)
        start = int(dict(map(reversed, view.labels))["L lateral"]) - 50
        values = Maps(1.0 * codes[None, atlas.labels], atlas.locations).resample_to(space)[0]
        renderings.append(view.render_values(values)[:, start : start + 400])
    is_finite = np.isfinite(renderings).all(axis=0)
    for code in (1, 2):
        assert compute_dice(*(rendering[is_finite] == code for rendering in renderings)) > 0.8
