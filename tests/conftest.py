"""Shared datasets, the command-line runner and the order of the test files."""

import os
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from bidsapp.cli import simulate
from bidsapp.cli.app import main
from tests.helpers import ROOT, write_time_series_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# In descending order of duration: about 180, 150, 80 and 50 seconds.
SLOWEST_FILES = [
    ROOT / "tests/real_data/test_hcp.py",
    ROOT / "tests/engine/test_interruptions.py",
    ROOT / "tests/workflows/test_simulated_study.py",
    ROOT / "tests/reports/test_pages.py",
]
END_TO_END_FIXTURES = {"app", "real_data", "tiny_images"}


def pytest_collection_modifyitems(items):
    """Order files so that workers finish together: the slowest, other end-to-end, unit tests."""
    end_to_end = [item.path for item in items if END_TO_END_FIXTURES & set(item.fixturenames)]
    ranks = {path: rank for rank, path in enumerate(dict.fromkeys(SLOWEST_FILES + end_to_end))}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def thread_limit():
    """Limit native thread pools to 1 thread, as test files already run in parallel processes."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def app(capfd):
    """A function that runs the command line in-process, and returns its exit code and ERROR lines.

    Its attributes ``output`` and ``log`` hold the stdout and stderr of the latest invocation.
    """

    def run(*arguments, reports=False):
        capfd.readouterr()
        defaults = ["--nprocs", "1", *["--no-reports"] * (not reports)]
        exit_code = main([*defaults, *map(str, arguments)])
        run.output, run.log = capfd.readouterr()
        assert "Traceback" not in run.log
        return exit_code, [line for line in run.log.splitlines() if " ERROR " in line]

    return run


@pytest.fixture(scope="session")
def tiny_images(tmp_path_factory):
    """Three subjects at 8 mm, as NIfTI and CIFTI. Read-only: ``bids`` is a mutable copy."""
    root = tmp_path_factory.mktemp("tiny") / "bids"
    size = (
        "--subjects 3 --voxel-size 8 --rest-volumes 100 --task-volumes 160 --conditions 2 --cifti"
    )
    assert simulate.main([str(root), *size.split()]) == 0
    return root


@pytest.fixture
def bids(tiny_images, tmp_path):
    """A mutable copy of ``tiny_images``."""
    return shutil.copytree(tiny_images, tmp_path / "bids")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local HTTP server that replaces the atlas host, with an empty download cache."""
    (root := tmp_path / "mirror").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    monkeypatch.setenv("STATECAST_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("STATECAST_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def add_file(remote, content):
        (root / remote.path).parent.mkdir(parents=True, exist_ok=True)
        (root / remote.path).write_bytes(content)

    def stop_server():
        server.shutdown()
        server.server_close()
        thread.join()

    yield SimpleNamespace(add_file=add_file, stop=stop_server)
    stop_server()


@pytest.fixture
def time_series(tmp_path):
    return write_time_series_dataset(tmp_path / "bids")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("STATECAST_TEST_DATA"):
        pytest.skip("STATECAST_TEST_DATA is not set, so the tests on real data do not run")
    root = Path(os.environ["STATECAST_TEST_DATA"]).resolve()
    return root / "data" if (root / "data").is_dir() else root


@pytest.fixture
def extract_dataset(real_data, tmp_path):
    """A function that extracts the archive ``name`` of ``real_data`` and returns its path."""

    def extract_archive(name):
        with tarfile.open(real_data / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        return tmp_path / name

    return extract_archive
