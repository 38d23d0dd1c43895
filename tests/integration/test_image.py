"""The image's install script, and its result under a container's restrictions. Requires root."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.helpers import (
    QUICK,
    REST_RUN,
    ROOT,
    find_single_file,
    read_outputs,
    read_tsv,
    serve_published_atlases,
)

UID = 54321  # Has no user name and no home directory.
PYTHON = str(Path(sys.executable).resolve())


@pytest.fixture(scope="module")
def root():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


def install(prefix, *steps, **overrides):
    """Run ``steps`` of the install script, with the torch build of pip's default index."""
    environment = os.environ | {"PYTHON": PYTHON, "TORCH": "cuda"} | overrides
    subprocess.run([ROOT / "container/install.sh", prefix, *steps], env=environment, check=True)


@pytest.fixture(scope="module")
def prefix(root):
    install(root / "prefix", "dependencies", "app")
    (root / "host").mkdir()
    for module in ("numpy", "sitecustomize"):
        (root / "host" / f"{module}.py").write_text("raise SystemExit('The host leaked in')")
    return root / "prefix"


def run_confined(prefix, program, *arguments, writable, size=None):
    """Run ``program`` as ``UID`` without a network. Only ``writable`` is writable, not /tmp."""
    writable.mkdir(exist_ok=True)
    os.chown(writable, UID, UID)
    mount = ["-t", "tmpfs", "-o", f"size={size}", "none"] if size else ["--bind", writable]
    environment = [f"PYTHONPATH={prefix.parent / 'host'}", f"STATECAST_DATA={prefix / 'atlases'}"]
    user = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
    lines = [
        ["mount", *mount, writable],
        *(
            ["mount", "-o", "remount,bind,ro", point]
            for point in find_mount_points(prefix, "/var/tmp")
        ),
        [*user, "env", "-i", *environment, prefix / program, *arguments],
    ]
    script = " && ".join(shlex.join(map(str, line)) for line in lines)
    script += f"; code=$?; find {writable} -name '*.partial' | sed 's/^/LEFT /'; exit $code"
    command = ["unshare", "--net", "--mount", "sh", "-c", script]
    result = subprocess.run(command, cwd="/", capture_output=True, text=True, check=False)
    assert "Traceback" not in result.stderr, result.stderr
    assert "LEFT" not in result.stdout
    return result


def find_mount_points(*paths):
    return {next(p for p in (Path(path), *Path(path).parents) if p.is_mount()) for path in paths}


@pytest.fixture(scope="module")
def study(root, prefix):
    size = ("--subjects", 4, "--voxel-size", 8)
    result = run_confined(
        prefix, "bin/statecast-simulate", root / "in/bids", *size, writable=root / "in"
    )
    assert result.returncode == 0, result.stderr
    return root / "in/bids"


def test_both_levels_and_a_stored_model_run_confined(root, prefix, study):
    output_dir, new_dir = root / "out", root / "new"
    for directory, level in (
        (output_dir, ["participant"]),
        (output_dir, ["group", *QUICK]),
        (
            new_dir,
            ["participant", "--participant-label", "01", "--model", output_dir / "group/models"],
        ),
    ):
        result = run_confined(prefix, "run.py", study, directory, *level, writable=directory)
        assert result.returncode == 0, result.stderr
        levels = {line.split()[1] for line in result.stderr.splitlines()}
        assert levels <= {"INFO", "WARNING"}, result.stderr
    assert {"geometric", "decoder"} < set(read_tsv(output_dir / "group/states_metrics.tsv").model)
    assert len(list(new_dir.rglob("*stack_statmap.nii.gz"))) == 3
    assert [name for name in read_outputs(output_dir) if "/." in name] == []


def test_named_atlases_are_bundled(root, prefix, study, real_data, mirror):
    serve_published_atlases(real_data, mirror)
    install(prefix, "atlases", ATLASES="shen268 schaefer100 schaefer400")
    output_dir, options = root / "named", (*REST_RUN, "--atlas", "shen268")
    result = run_confined(
        prefix, "run.py", study, output_dir, "participant", *options, writable=output_dir
    )
    assert result.returncode == 0, result.stderr
    assert len(read_tsv(find_single_file(output_dir, "*relmat.tsv"))) == 268


@pytest.mark.parametrize("size", ["4k", "300k", "3m"])
def test_full_disk_is_reported(root, prefix, study, size):
    output_dir = root / "small"
    result = run_confined(
        prefix, "run.py", study, output_dir, "participant", writable=output_dir, size=size
    )
    assert (result.returncode, "No space left" in result.stderr) == (73, True), result.stderr


def test_directory_of_another_user_is_reported_unwritable(root, prefix, study):
    (output_dir := root / "shared/roots").mkdir(parents=True)
    result = run_confined(
        prefix, "run.py", study, output_dir, "participant", writable=output_dir.parent
    )
    assert (result.returncode, "cannot be written" in result.stderr) == (73, True)
    assert not any(output_dir.iterdir())


def write_wheel(directory, name, requirement=None):
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
    with zipfile.ZipFile(directory / f"{name}-1-py3-none-any.whl", "w") as wheel:
        prefix = f"{name}-1.dist-info"
        requires = f"Requires-Dist: {requirement}\n" if requirement else ""
        wheel.writestr(f"{prefix}/METADATA", metadata + requires)
        wheel.writestr(f"{prefix}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        wheel.writestr(f"{prefix}/RECORD", "")


@pytest.mark.parametrize(("requirement", "exit_code"), [(None, 0), ("nvidia_cublas", 1)])
def test_cpu_variant_never_installs_cuda_libraries(tmp_path, requirement, exit_code):
    shutil.copytree(ROOT / "container", tmp_path / "container")
    (tmp_path / "requirements.lock").write_text("torch==1\n")
    write_wheel(tmp_path, "torch", requirement)
    write_wheel(tmp_path, "nvidia_cublas")
    index = {"TORCH_INDEX": "", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    result = subprocess.run(
        [tmp_path / "container/install.sh", tmp_path / "prefix", "dependencies"],
        env=os.environ | index | {"PYTHON": PYTHON, "TORCH": "cpu"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, "no CPU build" in result.stderr) == (exit_code, bool(exit_code))
    assert not list((tmp_path / "prefix").rglob("nvidia*"))
