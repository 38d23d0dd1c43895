"""Small synthetic datasets, and file readers that are independent of ``bidsapp.io``."""

import json
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel import cifti2

from bidsapp.io import downloads

ROOT = Path(__file__).parents[1]
N_PARCELS = 24
N_VOLUMES = 150
EVENTS = "onset\tduration\ttrial_type\n20\t70\tface_up\n130\t60\thouse\n220\t60\tface_up\n"
QUICK = ("--training-steps", 3, "--window", 12)
FIRST_SUBJECT = ("--participant-label", "01")
REST_RUN = (*FIRST_SUBJECT, "-t", "rest")
NO_ICA = ("--denoising-method", "none")
SERIES_GLOB = "*rest*stat-mean_timeseries.tsv"


def write_time_series_dataset(root, subjects=range(1, 7)):
    """Write a rest run and a block task (TR 2 s) for ``subjects`` under ``root``; return ``root``.

    The first four parcels respond to ``face_up``.
    """
    for subject in subjects:
        rng = np.random.default_rng(subject)
        func = root / f"sub-{subject:02d}" / "func"
        func.mkdir(parents=True)
        for task in ("rest", "blocks"):
            values = 100 + rng.normal(size=(N_VOLUMES, N_PARCELS))
            values += np.repeat(rng.normal(size=(N_VOLUMES, 6)), 4, axis=1)
            if task == "blocks":
                values[np.r_[13:48, 113:143], :4] += 4
                (func / f"sub-{subject:02d}_task-blocks_events.tsv").write_text(EVENTS)
            name = f"sub-{subject:02d}_task-{task}_atlas-toy_stat-mean_timeseries"
            table = pd.DataFrame(values, columns=[f"p{i}" for i in range(N_PARCELS)])
            write_tsv(func / f"{name}.tsv", table)
            (func / f"{name}.json").write_text('{"RepetitionTime": 2.0}')
    return root


def write_cifti_dataset(root, subjects=range(1, 7)):
    """Write the time-series dataset as CIFTI, with 4 grayordinates per parcel; return ``root``."""
    layout = cifti2.BrainModelAxis.from_surface(np.arange(44), 50, "cortex_left")
    layout += cifti2.BrainModelAxis.from_surface(np.arange(44), 50, "cortex_right")
    layout += cifti2.BrainModelAxis.from_mask(np.ones((2, 2, 2)), "thalamus_left", np.eye(4))
    for path in sorted(write_time_series_dataset(root, subjects).rglob("*timeseries.tsv")):
        values = read_tsv(path).to_numpy().repeat(4, axis=1)
        values = values + np.random.default_rng(0).normal(size=values.shape)
        name = str(path).replace("atlas-toy_stat-mean_timeseries.tsv", "space-fsLR_den-91k_bold")
        axes = cifti2.SeriesAxis(0, 2, N_VOLUMES), layout
        cifti2.Cifti2Image(values, axes).to_filename(f"{name}.dtseries.nii")
        path.with_suffix(".json").rename(f"{name}.json")
        path.unlink()
    return root


def find_single_file(directory, pattern):
    (path,) = directory.rglob(pattern)
    return path


def find_source_file(bids, pattern):
    """Return the fMRIPrep file of sub-01 in ``bids`` that matches ``pattern``."""
    return find_single_file(bids / "derivatives/fmriprep/sub-01", pattern)


def update_json(path, **values):
    """Merge ``values`` into the JSON file at ``path``. A value of None removes its key."""
    content = (json.loads(path.read_text()) if path.exists() else {}) | values
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))


def read_tsv(path, **options):
    return pd.read_csv(path, sep="\t", **options)


def write_tsv(path, table):
    table.to_csv(path, sep="\t", index=False, na_rep="n/a")


def read_sidecar(path):
    return json.loads(path.with_name(path.name.split(".")[0] + ".json").read_text())


def read_methods(output_dir):
    return (output_dir / "logs/CITATION.md").read_text()


def read_outputs(directory):
    """Return the bytes of each file in ``directory``, except job records, which store mtimes."""
    paths = (p for p in directory.rglob("*") if p.is_file() and p.parent.name != "log")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def compute_explained_variance(time_courses, values):
    """Return the fraction of the variance of ``values`` that ``time_courses`` explain."""
    time_courses, values = time_courses - time_courses.mean(axis=0), values - values.mean(axis=0)
    fitted = time_courses @ np.linalg.lstsq(time_courses, values)[0]
    return (fitted**2).sum() / (values**2).sum()


def assert_same_outputs(actual_dir, expected_dir):
    """Assert that both directories hold the same files, hidden ones included, byte for byte."""
    directories = actual_dir, expected_dir
    actual, expected = (
        {name: data for name, data in outputs.items() if not name.startswith("logs/slurm")}
        for outputs in map(read_outputs, directories)
    )
    assert sorted(actual) == sorted(expected)
    assert [name for name in expected if actual[name] != expected[name]] == []
    logs = [sorted(path.relative_to(root) for path in root.glob("*/log/*")) for root in directories]
    assert logs[0] == logs[1]


def read_job_times(directory):
    """Return the completion time of each job in ``directory``, in ns, by job record file name."""
    return {path.name: path.stat().st_ctime_ns for path in directory.glob("*/log/[!.]*.json")}


def build_command(*arguments):
    return [sys.executable, str(ROOT / "run.py"), *map(str, arguments)]


def serve_published_atlases(real_data, mirror):
    """Serve the atlases in ``real_data`` from ``mirror``, so that the real checksums apply."""
    for remote in filter(None, chain(*downloads.REMOTES.values())):
        name = remote.path.rpartition("/")[2]
        name = "shen_1mm_268_bisweb.nii.gz" if "groupncut" in name else name
        if (path := real_data / "atlases" / name).exists():
            mirror.add_file(remote, path.read_bytes())


def write_mock_singularity(directory):
    """Write a mock ``singularity`` executable into ``directory``.

    It validates the bind mounts, and runs this checkout with an empty environment.
    """
    (path := directory / "singularity").write_text(f"""#!{sys.executable}
import os, sys
_, subcommand, *args = sys.argv
start = next(index for index, arg in enumerate(args) if not arg.startswith("--"))
binds = [arg[7:].split(":") for arg in args[:start] if arg.startswith("--bind=")]
assert subcommand == "run" and all(os.path.exists(bind[0]) for bind in binds), sys.argv
assert [args[start + 2]] * 2 in binds and args[start].endswith(".sif"), sys.argv
os.execve(sys.executable, {build_command()!r} + args[start + 1 :], {{}})
""")
    path.chmod(0o755)
