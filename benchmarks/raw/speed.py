"""CPU time and peak memory on raw input, beside the ANTs script.

python -m benchmarks.raw.speed PEER_DIRECTORY

That directory is the output of ``benchmarks.raw.ants_peer``, from the same machine.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from nilearn import image

from benchmarks.states.data import get_data_directory

_LARGE_SHAPE, _LARGE_VOLUMES, _MULTIBAND_FACTOR = (104, 104, 72), 600, 8


def measure_participant(bids: Path, output_directory: Path, *options: str) -> tuple[float, float]:
    """Return the CPU seconds and peak GB of one call on ``bids`` into ``output_directory``.

    It runs in a new process with ``options``, on one thread, and includes the imports.
    """
    command = [sys.executable, str(Path(__file__).parents[2] / "run.py"), str(bids)]
    command += [str(output_directory), "participant", "--nprocs", "1", *options]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    if status:
        raise RuntimeError(f"The participant level failed on {bids}.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def write_large_dataset(source: Path, target: Path) -> Path:
    """Write the raw subject ``source`` into ``target`` as a multiband run of 2 mm and 600 volumes.

    One volume is resampled, and each copy gets its own noise.
    """
    volume = image.index_img(next(source.glob("func/*_bold.nii.gz")), 5)
    affine = nibabel.affines.rescale_affine(volume.affine, volume.shape, 2, _LARGE_SHAPE)
    values = image.resample_img(volume, affine, _LARGE_SHAPE, "linear").get_fdata(dtype=np.float32)
    header = nibabel.Nifti1Image(values, affine, dtype=np.int16).header
    header.set_data_shape((*_LARGE_SHAPE, _LARGE_VOLUMES))
    (func := target / source.name / "func").mkdir(parents=True)
    (func.parent / "anat").symlink_to(source / "anat")
    rng, name = np.random.default_rng(0), f"{source.name}_task-rest_bold"
    with (func / f"{name}.nii").open("wb") as stream:
        header.write_to(stream)
        for _ in range(_LARGE_VOLUMES):
            noisy = values + 200 * rng.random(_LARGE_SHAPE, np.float32)
            stream.write(noisy.astype(np.int16).tobytes("F"))
    times = np.tile(np.arange(_LARGE_SHAPE[2] // _MULTIBAND_FACTOR) * 0.08, _MULTIBAND_FACTOR)
    sidecar = {"RepetitionTime": 0.72, "SliceTiming": times.tolist()}
    (func / f"{name}.json").write_text(json.dumps(sidecar))
    return target


def print_measurements(peer: Path, directory: Path) -> None:
    """Print the times of ``peer`` and of statecast, whose outputs go into ``directory``."""
    seconds, forrest = (
        json.loads((peer / "seconds.json").read_text()),
        get_data_directory() / "scans/forrest-raw",
    )
    print(f"ANTs: {sum(seconds.values()):.0f} s", {step: round(s) for step, s in seconds.items()})
    large = write_large_dataset(forrest / "sub-02", directory / "large")
    for name, bids in ("forrest-raw", forrest), ("2 mm, 600 volumes", large):
        cpu_seconds, peak_gb = measure_participant(bids, directory / f"out-{bids.name}")
        print(f"statecast, {name}: {cpu_seconds:.0f} s, {peak_gb:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print_measurements(Path(sys.argv[1]), Path(temporary))
