"""ITK must read the written transforms as statecast does."""

import numpy as np
import SimpleITK as sitk  # noqa: N813
from nibabel import affines

from bidsapp.io import transform_files
from bidsapp.preprocess.transforms import Warp, build_transform

TO_LPS = np.array([-1, -1, 1])


def map_with_itk(transform, points):
    return TO_LPS * np.array([transform.TransformPoint(point) for point in TO_LPS * points])


def test_affine_file_maps_points_alike_in_itk(tmp_path, rng):
    matrix, points = build_transform(rng.normal(size=6), np.ones(3)), rng.normal(0, 50, (5, 3))
    (path := tmp_path / "xfm.txt").write_bytes(transform_files.encode_affines(matrix[None]))
    actual = map_with_itk(sitk.ReadTransform(str(path)), points)
    np.testing.assert_allclose(actual, affines.apply_affine(matrix, points), atol=1e-3)
    np.testing.assert_allclose(transform_files.read_affines(path), [matrix], atol=1e-7)


def test_warp_file_maps_points_alike_in_itk(tmp_path, rng):
    warp = Warp(rng.normal(0, 5, (4, 5, 6, 3)), affines.from_matvec(3 * np.eye(3), [-4, -5, -6]))
    (path := tmp_path / "xfm.nii.gz").write_bytes(transform_files.encode_warp(warp))
    field = sitk.DisplacementFieldTransform(sitk.ReadImage(str(path), sitk.sitkVectorFloat64))
    expected = warp.map_points(points := rng.uniform(-3, 4, (5, 3)))
    np.testing.assert_allclose(map_with_itk(field, points), expected, atol=0.01)
    np.testing.assert_allclose(
        transform_files.read_warp(path).map_points(points), expected, atol=0.01
    )
