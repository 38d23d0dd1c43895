"""Shen's and Schaefer's atlases, from the files as their authors publish them."""

from typing import NamedTuple

import numpy as np

from bidsapp.core.data import Maps
from bidsapp.core.space import Parcels, Voxels
from bidsapp.io import cifti, files, images
from bidsapp.io.downloads import REMOTES, RemoteFile, fetch_file
from bidsapp.io.parcel_tables import parse_networks

_SHEN_ORIGIN_MM = (-90, -126, -72)  # The published image has a wrong origin.
_SHEN_NETWORKS = (
    *("Medial Frontal", "Fronto-parietal", "Default Mode", "Motor", "Visual I", "Visual II"),
    *("Visual Association", "Limbic", "Basal Ganglia", "Cerebellum"),
)


class PublishedAtlas(NamedTuple):
    """The label image and the parcels of a named atlas."""

    labels: Maps
    parcels: Parcels
    """In the order of the label values, from 1."""


def list_required_files(name: str, for_cifti: bool) -> list[RemoteFile]:
    """Return the files of the atlas ``name``: its dlabel file if ``for_cifti`` and it has one.

    Otherwise they are its volume and its table.
    """
    remotes = REMOTES[name]
    if for_cifti and remotes.surface:
        return [remotes.surface]
    return [remotes.volume, remotes.table]


def load_named_atlas(name: str, for_cifti: bool) -> PublishedAtlas:
    """Fetch and read the atlas ``name``, in its CIFTI version if ``for_cifti`` and it has one."""
    image, *tables = (fetch_file(name, remote) for remote in list_required_files(name, for_cifti))
    labels = images.read_map(image)
    if not tables:
        names = [text for value, text in sorted(cifti.read_label_names(image).items()) if value]
        return PublishedAtlas(labels, _build_schaefer_parcels(names))
    with files.translate_read_errors(tables[0], LookupError):
        if name == "shen268":
            return _build_shen_atlas(
                labels, [roi["attr"][4] for roi in files.read_json(tables[0])["rois"]]
            )
        lines = files.read_text(tables[0]).splitlines()
        return PublishedAtlas(
            labels, _build_schaefer_parcels([line.split("\t")[1] for line in lines])
        )


def _build_shen_atlas(labels: Maps, networks: list[int]) -> PublishedAtlas:
    assert isinstance(labels.space, Voxels)
    affine = np.eye(4)
    affine[:3, 3] = _SHEN_ORIGIN_MM
    parcels = Parcels(
        tuple(str(index + 1) for index in range(len(networks))),
        networks=np.array(_SHEN_NETWORKS)[np.array(networks) - 1],
    )
    return PublishedAtlas(Maps(labels.values, Voxels(labels.space.mask, affine)), parcels)


def _build_schaefer_parcels(names: list[str]) -> Parcels:
    """Names such as ``7Networks_LH_Vis_1`` hold the hemisphere and the network."""
    hemispheres = np.array([name.split("_")[1][0] for name in names])
    return Parcels(tuple(names), hemispheres, networks=parse_networks(names))
