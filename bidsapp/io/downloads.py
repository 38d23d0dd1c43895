"""Download sources and the local cache of the named atlases."""

import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

from bidsapp.errors import DataError, MissingInputError
from bidsapp.io import files

logger = logging.getLogger(__name__)

CACHE_VARIABLE, MIRROR_VARIABLE = "STATECAST_DATA", "STATECAST_MIRROR"
_HOST = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 20

_SHEN = "bioimagesuiteweb/bisweb/0325420389c7cf8e7e844b8633ca0ed0a1b17ff9/web/images/"
_SCHAEFER_VOLUME = (
    "ThomasYeoLab/CBIG/v0.14.3-Update_Yeo2011_Schaefer2018_labelname/stable_projects/"
    "brain_parcellation/Schaefer2018_LocalGlobal/Parcellations/MNI/"
    "Schaefer2018_{}Parcels_7Networks_order"
)
_SCHAEFER_SURFACE = (
    "PennLINC/xcp_d/9e3d22c35a1eb1cc1ecfdd29b3bb9cc5f46403b0/xcp_d/data/atlases/"
    "tpl-fsLR_atlas-Schaefer2018v0143_den-32k_desc-{}Parcels17Networks_dseg.dlabel.nii"
)


class RemoteFile(NamedTuple):
    """A file to download."""

    path: str
    """The URL path, relative to the host."""
    checksum: str
    """SHA-256, unless a prefix names another algorithm."""


class RemoteAtlas(NamedTuple):
    """An atlas's image in MNI152 space, its parcel table, and its CIFTI version."""

    volume: RemoteFile
    table: RemoteFile
    surface: RemoteFile | None = None


def _build_schaefer_remotes(
    parcel_count: int, volume_checksum: str, table_checksum: str, surface_checksum: str
) -> RemoteAtlas:
    return RemoteAtlas(
        RemoteFile(
            _SCHAEFER_VOLUME.format(parcel_count) + "_FSLMNI152_2mm.nii.gz", volume_checksum
        ),
        RemoteFile(_SCHAEFER_VOLUME.format(parcel_count) + ".txt", table_checksum),
        RemoteFile(_SCHAEFER_SURFACE.format(parcel_count), surface_checksum),
    )


REMOTES = {
    "shen268": RemoteAtlas(
        RemoteFile(
            _SHEN + "gray_highres_groupncut150_right5_left1_emily_reord_new.nii.gz",
            "b9f4965d70ec997d4c4e9dab04bca44f7bddae1b2bae0afc6f37c0d3fa0314ab",
        ),
        RemoteFile(
            _SHEN + "shen.json", "08003d896d790ac1f82a09d31b98084109e8ac25082cc9933cf742afe37c3847"
        ),
    ),
    "schaefer100": _build_schaefer_remotes(
        100,
        "101cb2e643531826e5d52d35751f3cf7134c394b08b8ce0affa259a224350f67",
        "ca212790d0103949c8cfa0f7689f5935cad0d1fbfc06506f1fdf7986bee72786",
        "ab6df420aff6875f0b0a5ad7ce1acbb93fda862ccceac8afcf7c926a0c664f6a",
    ),
    "schaefer200": _build_schaefer_remotes(
        200,
        "md5:8417f572d0ca7ab537c49bb675c0e11e",
        "42927810db2d272189c63c08927f8b2b4c9eac402f26e08e80d5ce70e7dd29f9",
        "033e0cb8a3c74ab2d50a57db8561a49e2642c8f41940343a68ba21c45fa3b82e",
    ),
    "schaefer400": _build_schaefer_remotes(
        400,
        "359da271b5d569ae76112693ef4f303cb744c5e060306ca45eca40bddacc85ac",
        "f62cdc9de9696e11bda9fe1cd51fc013b1da27ba180d2dcead8f3fd94bf3cbc1",
        "0a5c9eb5e408f1570eae3a846c9e5bb664378b0fa5b96b889b8200d15497f78c",
    ),
}


def get_cache_directory() -> Path:
    """Return the atlas cache: ``STATECAST_DATA``, or else the user's cache directory."""
    import pooch  # Only the named atlases need it.

    return (
        Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("statecast")).expanduser().resolve()
    )


def get_cached_path(remote: RemoteFile) -> Path:
    """Return the path of ``remote`` in the cache, whether or not it exists."""
    return get_cache_directory() / Path(remote.path).name


def fetch_file(atlas: str, remote: RemoteFile) -> Path:
    """Return the cached path of the file ``remote`` of ``atlas``.

    Downloads the file if it is missing or its checksum does not match.
    """
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.ERROR)
    url = f"{os.environ.get(MIRROR_VARIABLE, _HOST).rstrip('/')}/{remote.path}"
    path = get_cached_path(remote)
    with files.translate_write_errors(path):
        try:
            pooch.retrieve(url, remote.checksum, path.name, path.parent, downloader=_download_file)
        except requests.RequestException as error:
            raise MissingInputError(
                f"The atlas {atlas} is not in {path.parent}, or is damaged there, and {url} cannot "
                f"be downloaded ({type(error).__name__}). On a machine with a network, run "
                f"`{CACHE_VARIABLE}=DIR statecast-fetch {atlas}`; then set {CACHE_VARIABLE} here."
            ) from None
        except ValueError:
            raise DataError(
                f"{url} did not give the expected file: its checksum differs. "
                f"Check your proxy and {MIRROR_VARIABLE}, and try again."
            ) from None
    return path


def fetch_atlas(atlas: str) -> None:
    """Ensure that all files of the named ``atlas`` are in the cache."""
    for remote in filter(None, REMOTES[atlas]):
        fetch_file(atlas, remote)


def _download_file(url: str, target: str, _: Any) -> None:
    """Strip trailing whitespace from text files, since copies differ in their final line break."""
    import pooch

    logger.info("Downloading %s", url)
    pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, target, None)
    content = Path(target).read_bytes()
    # Rewrite the file: pooch's temporary file has mode 600, and the cache may be shared.
    files.remove_file(Path(target))
    with files.write_atomically(Path(target)) as stream:
        stream.write(content.rstrip() if url.endswith((".txt", ".json")) else content)
