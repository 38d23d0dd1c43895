import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.cifti2 import BrainModelAxis
from nilearn.maskers import NiftiLabelsMasker

from bidsapp.core.data import Parcellation
from bidsapp.core.space import Grayordinates, Parcels, Voxels, resample_values
from bidsapp.errors import DataError


def create_full_grid(shape, affine):
    return Voxels(np.ones(shape, bool), np.asarray(affine, float))


@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_resampling_ignores_axis_order_even_half_way_between_voxels(axes, flips):
    image = nibabel.Nifti1Image(np.arange(6 * 7 * 8.0).reshape(6, 7, 8), np.eye(4))
    reoriented = image.as_reoriented(np.column_stack([axes, flips]))
    target = create_full_grid((4, 4, 4), nibabel.affines.from_matvec(2 * np.eye(3), [0.5] * 3))
    expected, actual = (
        resample_values(
            source.get_fdata().ravel(), create_full_grid(source.shape, source.affine), target
        )
        for source in (image, reoriented)
    )
    np.testing.assert_array_equal(actual, expected)
    assert np.isnan(expected).any()
    assert expected[0] == image.get_fdata()[1, 1, 1]


def test_grayordinates_match_by_structure_vertex_and_position():
    surface, volume = BrainModelAxis.from_surface, BrainModelAxis.from_mask
    flipped = nibabel.affines.from_matvec(np.diag([-2, 2, 2]), [4, 0, 0])
    first = surface([5, 1], 9, "cortex_left") + surface([1], 9, "cortex_right")
    first += volume(np.ones((3, 1, 1)), "brain_stem", flipped)
    second = volume(np.ones((4, 1, 1)), "brain_stem", np.diag([2, 2, 2, 1]))
    second += surface([1, 5], 9, "cortex_right") + surface([1, 5], 9, "cortex_left")
    source = Grayordinates.from_layout(first).select_locations(np.arange(6) > 0)
    assert source.find_indices(Grayordinates.from_layout(second)).tolist() == [
        4,
        3,
        2,
        -1,
        1,
        -1,
        0,
        -1,
    ]
    with pytest.raises(DataError, match="9 and 12 vertices"):
        source.find_indices(Grayordinates.from_layout(surface([1], 12, "cortex_left")))


def test_parcels_match_by_name():
    resampled = resample_values(np.array([1.0, 2.0]), Parcels(("a", "b")), Parcels(("b", "a")))
    assert resampled.tolist() == [2, 1]
    with pytest.raises(DataError, match="b, c"):
        Parcels(("a", "b")).find_indices(Parcels(("a", "c")))


def test_parcel_means_agree_with_nilearn_across_grids(rng):
    labels = rng.integers(0, 4, (12, 12, 12))
    voxels = Voxels(labels > 0, np.eye(4))
    atlas = Parcellation("a", voxels, labels[labels > 0] - 1, Parcels(("1", "2", "3")))
    bold = nibabel.Nifti1Image(rng.normal(size=(6, 6, 6, 5)), np.diag([2.0, 2, 2, 1]))
    masker = NiftiLabelsMasker(
        nibabel.Nifti1Image(labels.astype("i2"), np.eye(4)), standardize=None
    )
    means = atlas.compute_means(
        bold.get_fdata().reshape(-1, 5).T, create_full_grid((6, 6, 6), bold.affine)
    )
    np.testing.assert_allclose(means, masker.fit_transform(bold), atol=1e-6)


def test_coverage_excludes_masked_voxels_and_those_outside_field_of_view():
    labels = np.repeat([0, 1, 2], 4 * 4)
    atlas = Parcellation(
        "a", create_full_grid((12, 2, 2), np.eye(4)), labels, Parcels(("1", "2", "3"))
    )
    mask = np.ones((9, 2, 2), bool)
    mask[4:6] = False
    np.testing.assert_allclose(atlas.compute_coverage(Voxels(mask, np.eye(4))), [1, 0.5, 0.25])
