import nibabel
import numpy as np
import pytest
from nibabel import cifti2
from scipy import ndimage

from bidsapp.core.data import Maps
from bidsapp.core.space import Voxels
from bidsapp.errors import DataError, MissingInputError
from bidsapp.io import atlases, images
from bidsapp.io.spaces import space_from_arrays, space_to_arrays

AFFINE = nibabel.affines.from_matvec(np.diag([-2.0, 3, 4]), [5, -6, 7])


@pytest.fixture
def mask(tmp_path, rng):
    nibabel.save(
        nibabel.Nifti1Image((rng.random((5, 6, 7)) < 0.6).astype("u1"), AFFINE),
        tmp_path / "mask.nii",
    )
    return tmp_path / "mask.nii"


@pytest.mark.parametrize(
    ("name", "dtype"), [("b.nii.gz", "<f4"), ("b.nii.gz", ">i2"), ("b.nii", "<f8")]
)
def test_streaming_equals_nibabel(tmp_path, rng, mask, name, dtype):
    header = nibabel.Nifti1Header(endianness=dtype[0])
    image = nibabel.Nifti1Image(rng.normal(500, 50, (5, 6, 7, 9)), AFFINE, header, dtype=dtype)
    nibabel.save(image, tmp_path / name)
    values, _ = images.read_run(tmp_path / name, mask)
    expected = nibabel.load(tmp_path / name).get_fdata()[nibabel.load(mask).get_fdata() > 0].T
    np.testing.assert_allclose(values, expected, rtol=1e-6)


def test_written_nifti_is_readable_by_nibabel(tmp_path, rng):
    voxels = Voxels(rng.random((5, 6, 7)) < 0.5, AFFINE)
    values = rng.normal(size=(3, voxels.size))
    images.write_maps(tmp_path / "m.nii.gz", Maps(values, voxels), 0.72)
    image = nibabel.load(tmp_path / "m.nii.gz")
    np.testing.assert_allclose(image.get_fdata()[voxels.mask].T, values, rtol=1e-6)
    np.testing.assert_array_equal(image.affine, AFFINE)
    assert image.header.get_zooms() == pytest.approx((2, 3, 4, 0.72))


@pytest.mark.parametrize(
    "corrupt_bytes",
    [lambda b: b"", lambda b: b[:-3000], lambda b: b[:-3000] + bytes(20) + b[-2980:]],
)
def test_corrupt_image_error_names_the_file(tmp_path, rng, mask, corrupt_bytes):
    path = tmp_path / "b.nii.gz"
    nibabel.save(nibabel.Nifti1Image(rng.normal(size=(5, 6, 7, 90)), AFFINE), path)
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    with pytest.raises(DataError, match=r"b\.nii\.gz is damaged"):
        images.read_run(path, mask)


def test_dangling_symlink_raises_missing_input(tmp_path, mask):
    (tmp_path / "b.nii.gz").symlink_to(tmp_path / "annex")
    with pytest.raises(MissingInputError, match="datalad get"):
        images.read_run(tmp_path / "b.nii.gz", mask)


def test_builtin_atlas_is_symmetric_contiguous_and_has_a_fixed_hash():
    atlas = atlases.load_atlas("builtin")
    volume, sizes = atlas.locations.unmask(atlas.labels + 1), np.bincount(atlas.labels)
    assert len(sizes) == 268
    assert sizes.max() < 6 * sizes.min()
    assert all(
        ndimage.label(volume[box] == i + 1)[1] == 1
        for i, box in enumerate(ndimage.find_objects(volume))
    )
    left, right = np.split(atlas.parcels.coordinates, 2)
    np.testing.assert_allclose(left * [-1, 1, 1], right)
    assert atlases.compute_atlas_hash(atlas) == "0491e472cd512853ef7f296eca72cd29"


@pytest.mark.parametrize(("dtype", "endianness"), [("f4", "<"), ("i2", ">")])
def test_cifti_round_trips_with_nibabel(tmp_path, rng, dtype, endianness):
    layout = cifti2.BrainModelAxis.from_surface([4, 0, 2], 9, "cortex_left")
    layout += cifti2.BrainModelAxis.from_mask(rng.random((5, 6, 7)) < 0.3, "brain_stem", AFFINE)
    header = cifti2.Cifti2Header.from_axes((cifti2.SeriesAxis(0, 2, 9), layout))
    header.matrix.metadata = cifti2.Cifti2MetaData(Provenance="wb_command <MetaData>")
    nifti_header = nibabel.Nifti2Header(endianness=endianness)
    image = nibabel.Cifti2Image(
        rng.normal(500, 50, (9, len(layout))), header, nifti_header, dtype=dtype
    )
    nibabel.save(image, path := tmp_path / "a.dtseries.nii")
    values, space = images.read_run(path, None)
    np.testing.assert_allclose(values, nibabel.load(path).get_fdata(), rtol=1e-6)
    is_covered = np.arange(space.size) > 0
    space = space_from_arrays(space_to_arrays(space.select_locations(is_covered)))
    images.write_maps(path := tmp_path / "b.dscalar.nii", Maps(values[:, is_covered], space))
    np.testing.assert_array_equal(nibabel.load(path).get_fdata(), values * is_covered)
    assert nibabel.load(path).header.get_axis(1) == layout


def test_nifti_with_a_cifti_extension_is_rejected(tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.ones((9, 9, 9)), AFFINE), tmp_path / "a.nii")
    with pytest.raises(DataError, match=r"a\.dlabel\.nii"):
        images.read_map((tmp_path / "a.nii").rename(tmp_path / "a.dlabel.nii"))
