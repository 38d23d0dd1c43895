"""The orientation of the brain views."""

import numpy as np
import pytest

from bidsapp.core.space import Parcels, Voxels
from bidsapp.reports.views import create_view


@pytest.mark.parametrize("flip", [1, -1])
def test_views_are_oriented_independently_of_the_affine(flip):
    affine = np.diag([4.0 * flip, 4, 4, 1])
    affine[:3, 3] = -90 * flip, -126, -72
    view = create_view(
        space := Voxels(np.ones((46, 55, 46), bool), affine), True, with_surface=True
    )
    x, y, z = (view.render_values(axis) for axis in space.coordinates.T)
    columns = {
        name.strip("LR ") if "=" in name else name: int(centre) for centre, name in view.labels
    }
    middle, axial = len(x) // 2, columns["z = 22"]
    assert x[middle, axial - 20] < -30 < 30 < x[middle, axial + 20]
    assert y[middle - 20, axial] > y[middle + 20, axial]
    assert x[middle, columns["L lateral"]] < -30 < x[middle, columns["L medial"]] < 3
    assert x[middle, columns["R lateral"]] > 30
    assert y[middle, columns["L lateral"] - 40] > 0 > y[middle, columns["R lateral"] - 40]
    assert z[middle - 25, columns["L lateral"]] > 30


def test_parcels_are_drawn_at_their_centroids():
    view = create_view(
        Parcels(("a", "b"), coordinates=np.array([[-40.0, 50, 0], [40, -70, 0]])), True
    )
    centre = int(dict(map(reversed, view.labels))["From above"])
    top_view = view.index[:, centre - 35 : centre + 35]
    assert (np.argwhere(top_view == 0).mean(axis=0) < np.argwhere(top_view == 1).mean(axis=0)).all()
