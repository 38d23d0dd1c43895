"""Reading maps onto the view of a study's space."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from bidsapp.core.data import Maps
from bidsapp.core.space import Parcels, Space, Voxels
from bidsapp.errors import StatecastError
from bidsapp.io import images, parcel_tables
from bidsapp.io.template import is_mni152_space
from bidsapp.reports.views import View, create_view
from bidsapp.workflows.participant.outputs import ATLAS_TABLE
from bidsapp.workflows.participant.records import ProcessedRun


class MapViewer:
    """Resamples the maps of the study of ``run`` to the full space of the map at ``reference``."""

    def __init__(self, run: ProcessedRun, reference: Path) -> None:
        self.space = add_parcel_centroids(images.read_map(reference).space.get_full_space(), run)
        self.is_mni = is_mni152_space(run.metadata.preprocessing.space)

    @cached_property
    def view(self) -> View:
        """The view that displays values in ``space``."""
        return create_view(self.space, self.is_mni, with_surface=True)

    def read_values(self, path: Path) -> np.ndarray:
        """Return the map at ``path`` as ``(locations,)`` values in ``space``."""
        return self.resample_values(images.read_map(path))

    def resample_values(self, maps: Maps) -> np.ndarray:
        """Return the first of ``maps`` as ``(locations,)`` values in ``space``, NaN if absent."""
        source, target = maps.space, self.space
        if isinstance(source, Voxels) and _is_same_grid(source, target):  # Needs no search.
            return source.unmask(maps.values[0], np.nan).ravel()
        return maps.resample_to(target)[0]


def add_parcel_centroids(space: Space, run: ProcessedRun) -> Space:
    """Return ``space`` with the parcel centroids from the atlas table of ``run``, if it has any."""
    table = run.root / ATLAS_TABLE.template.format(atlas=run.metadata.preprocessing.atlas)
    if isinstance(space, Parcels) and run.metadata.preprocessing.space != "fsLR":
        with suppress(StatecastError):
            return parcel_tables.annotate_parcels(space, table)
    return space


def _is_same_grid(first: Voxels, second: Space) -> bool:
    if not isinstance(second, Voxels):
        return False
    return first.mask.shape == second.mask.shape and np.allclose(first.affine, second.affine)
