"""Atlas downloads from a local server that serves a synthetic ``schaefer100``."""

import gzip
import hashlib

import nibabel
import numpy as np
import pytest

from bidsapp.cli import fetch
from bidsapp.io import downloads
from bidsapp.settings import NAMED_ATLASES
from tests.helpers import QUICK, REST_RUN, SERIES_GLOB, find_single_file, read_tsv

PARCEL_NAMES = [f"7Networks_{side}H_Vis_{n}" for side in "LR" for n in range(1, 7)]
ATLAS = ("--atlas", "schaefer100")


@pytest.fixture
def remotes(mirror, monkeypatch):
    labels = np.arange(1, 13, dtype="i2").reshape(2, 3, 2)
    image = nibabel.Nifti1Image(labels, nibabel.affines.from_matvec(np.eye(3) * 40, [-20, -60, 0]))
    table = "\n".join(
        f"{label}\t{name}\t0\t0\t0\t0" for label, name in enumerate(PARCEL_NAMES, 1)
    ).encode()
    published, synthetic = downloads.REMOTES["schaefer100"], []
    for remote, content in (
        (published.volume, gzip.compress(image.to_bytes())),
        (published.table, table),
    ):
        mirror.add_file(remote, content + b"\n" * (remote is published.table))
        synthetic.append(remote._replace(checksum=hashlib.sha256(content).hexdigest()))
    monkeypatch.setitem(downloads.REMOTES, "schaefer100", downloads.RemoteAtlas(*synthetic))
    return synthetic


@pytest.mark.usefixtures("remotes")
def test_atlas_is_downloaded_once_and_models_need_no_cache(app, tiny_images, mirror, tmp_path):
    options = (*ATLAS, "--denoising-method", "none", "-t", "blocks")
    assert app(tiny_images, tmp_path / "out", "participant", *options, "--dry-run") == (0, [])
    assert ("would be downloaded" in app.output, (tmp_path / "cache").exists()) == (True, False)
    assert app(tiny_images, tmp_path / "out", "participant", *options) == (0, [])
    assert app.log.count("Downloading") == 2
    table = read_tsv(tmp_path / "out/atlas-schaefer100_dseg.tsv")
    assert (list(table.name), set(table.network)) == (PARCEL_NAMES, {"Vis"})
    mirror.stop()
    for path in (tmp_path / "cache").iterdir():
        path.unlink()
    assert app(tiny_images, tmp_path / "out", "group", *options, *QUICK) == (0, [])
    model = ("--model", tmp_path / "out/group/models")
    assert app(tiny_images, tmp_path / "new", "participant", *options, *model) == (0, [])


@pytest.mark.usefixtures("remotes")
def test_fetched_atlas_works_offline(app, tiny_images, mirror, tmp_path):
    assert fetch.main(["schaefer100"]) == 0
    assert all(path.stat().st_mode & 0o044 for path in (tmp_path / "cache").iterdir())
    mirror.stop()
    assert app(tiny_images, tmp_path / "out", "participant", *REST_RUN, *ATLAS) == (0, [])
    assert list(read_tsv(find_single_file(tmp_path / "out", SERIES_GLOB))) == PARCEL_NAMES


def test_offline_error_names_the_fetch_command(app, tiny_images, mirror, tmp_path):
    mirror.stop()
    exit_code, (message,) = app(tiny_images, tmp_path / "out", "participant", "--atlas", "shen268")
    assert (exit_code, "statecast-fetch shen268" in message) == (66, True)
    assert not (tmp_path / "out").exists()
    assert fetch.main([]) == 66


def test_invalid_download_is_discarded_and_corrupt_cache_is_repaired(remotes, mirror):
    assert fetch.main(["schaefer100"]) == 0
    expected = (path := downloads.get_cached_path(remotes[0])).read_bytes()
    path.write_bytes(expected[:-1])
    assert (fetch.main(["schaefer100"]), path.read_bytes()) == (0, expected)
    path.unlink()
    mirror.add_file(remotes[0], b"<html>Please log in</html>")
    assert (fetch.main(["schaefer100"]), path.exists()) == (65, False)


def test_every_named_atlas_has_remote_files():
    assert tuple(downloads.REMOTES) == NAMED_ATLASES
