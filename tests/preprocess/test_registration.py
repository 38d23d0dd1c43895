"""Registration of a simulated head, in awkward poses and with wrong headers."""

import numpy as np
import pytest
from nibabel import affines
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bidsapp.io.template import load_anatomy
from bidsapp.preprocess import registration
from bidsapp.preprocess.scores import ScoredTransform
from bidsapp.preprocess.volume import Volume
from bidsapp.simulate.head import build_t1w_contrast

OBLIQUE = affines.from_matvec(
    Rotation.from_euler("xyz", [30, -15, 20], degrees=True).as_matrix(), [300, -200, 450]
)
"""A change of header, which moves the head far from the origin."""


def convert_to_ras(volume, header_change):
    """Reverse the first axis of a simulated ``volume``, and apply ``header_change``."""
    flip = affines.from_matvec(np.diag([-1, 1, 1]), [len(volume.values) - 1, 0, 0])
    return Volume(volume.values[::-1].copy(), header_change @ volume.affine @ flip)


def measure_error(head, scanner_points):
    """Return the mean distance in mm between ``scanner_points`` and the template's brain points."""
    expected = load_anatomy().brain.coordinates[::50]
    return np.linalg.norm(head.map_to_template(scanner_points) - expected, axis=1).mean()


@pytest.fixture(scope="module")
def normalisation(head):
    t1w = head.render_image(build_t1w_contrast().limit_resolution(3), head.create_grid(3))
    noise = np.random.default_rng(0).rayleigh(40, t1w.values.shape).astype(np.float32)
    t1w = Volume(np.hypot(t1w.values, noise), t1w.affine)
    return registration.normalise_t1w(convert_to_ras(t1w, OBLIQUE), load_anatomy())


@pytest.fixture(scope="module")
def t1w_points(normalisation):
    return normalisation.warp.map_points(load_anatomy().brain.coordinates[::50])


def coregister_image(image, normalisation):
    arguments = normalisation.corrected, normalisation.warp, load_anatomy()
    return registration.coregister_bold(image, *arguments)


def test_oblique_t1w_is_normalised_beyond_its_affine(head, normalisation, t1w_points):
    to_scanner, points = np.linalg.inv(OBLIQUE), load_anatomy().brain.coordinates[::50]
    linear = affines.apply_affine(to_scanner @ normalisation.linear.transform, points)
    error = measure_error(head, affines.apply_affine(to_scanner, t1w_points))
    assert error < min(2, 0.7 * measure_error(head, linear))
    assert normalisation.linear.describe_failure() is None


def test_bias_field_is_removed(head, normalisation, t1w_points):
    template, corrected = load_anatomy(), normalisation.corrected
    is_white = template.white[template.brain.mask][::50] > 0.95
    indices = affines.apply_affine(np.linalg.inv(corrected.affine), t1w_points[is_white])
    values = ndimage.map_coordinates(corrected.values, indices.T, order=1)
    offsets = affines.apply_affine(np.linalg.inv(OBLIQUE), t1w_points[is_white]) - head.centre
    assert abs(np.polyfit(offsets @ head.bias_gradient, np.log(values), 1)[0]) < 0.3


def test_slab_with_another_origin_is_coregistered(bold, normalisation, t1w_points):
    padded = np.pad(bold.values[:, :, 20:30], ((0, 0), (0, 0), (20, 0)))
    slab = convert_to_ras(Volume(padded, bold.affine), np.eye(4))
    result = coregister_image(slab, normalisation)
    errors = affines.apply_affine(result.transform - np.linalg.inv(OBLIQUE), t1w_points)
    assert np.linalg.norm(errors, axis=1).mean() < 1
    assert result.describe_failure() is None


def test_mirrored_bold_fails(bold, normalisation):
    mirrored = Volume(bold.values, convert_to_ras(bold, OBLIQUE).affine)
    assert "left and right" in coregister_image(mirrored, normalisation).describe_failure()


def test_header_that_reverses_an_axis_fails_without_a_t1w(bold):
    image = convert_to_ras(bold, np.eye(4))
    linear = registration.normalise_bold(
        Volume(image.values[:, ::-1], image.affine), load_anatomy()
    )[1]
    assert "wrong header" in linear.describe_failure()


@pytest.mark.parametrize(
    ("scale", "scores", "expected"),
    [(1, (0.2, 0.1), "is 0.20"), (1, (0.5, 0.49), "undetermined"), (0.5, (0.6, 0.3), "scales")],
)
def test_failure_names_its_criterion(scale, scores, expected):
    assert expected in ScoredTransform(np.diag([scale, 1, 1, 1]), *scores).describe_failure()


def test_sbref_is_aligned_with_its_run_or_rejected(bold, rng):
    shift = affines.from_matvec(np.eye(3), [2, -3, 1])
    aligned = registration.align_sbref(
        Volume(bold.values.clip(0) ** 1.5, shift @ bold.affine), bold
    )
    corners = [[5, 5, 5], [40, 50, 40]]
    assert np.abs(affines.apply_affine(aligned.affine - bold.affine, corners)).max() < 0.3
    assert (
        registration.align_sbref(Volume(rng.random(bold.values.shape), bold.affine), bold) is None
    )
