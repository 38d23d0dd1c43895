"""Times every feature on one core, through the command line and through Python, against its peer.

    python -m benchmarks [runs] [series] [states] [maps]

The inputs are simulated with a seed that nothing else uses. A command is timed as a whole process,
as is the peer's script. A Python call is timed after its libraries have loaded.
"""

import contextlib
import logging
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import speed

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

SEED = 2027
STATE_OPTIONS = {"n_steps": 100, "repetition_time": 2.0}
STUDY_SIZES = {"8 subjects at 8 mm": (8, 8), "24 subjects at 6 mm": (24, 6)}


def time_call(function: Callable[[], object]) -> float:
    """Return the wall time of ``function()`` in seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def print_row(
    feature: str, size: str, command: list[float], python: list[float], peer: str = ""
) -> None:
    """Print a table row for ``feature`` at the input ``size``.

    ``command`` and ``python`` each hold statecast's seconds, followed by those of ``peer`` if it
    was timed.
    """
    cells = [
        f"{times[0]:.1f}" + "".join(f" ({t / times[0]:.1f}x)" for t in times[1:]) if times else ""
        for times in (command, python)
    ]
    print(f"| {feature} | {size} | {' | '.join(cells)} | {peer} |", flush=True)


def time_command(directory: Path, options: str, output_name: str = "out") -> float:
    """Return the seconds that the app takes with ``options``, in a new process.

    It reads ``directory / "bids"`` and writes ``directory / output_name``.
    """
    arguments = directory / "bids", directory / output_name, *options.split(), "--nprocs", 1
    return speed.measure_command(speed.ROOT / "run.py", *arguments).seconds


def time_workflow(directory: Path, options: str) -> float:
    """Return the seconds that the participant workflow takes in ``directory`` with ``options``."""
    from bidsapp.cli.arguments import parse_arguments
    from bidsapp.workflows.builders import participant_workflow

    logging.disable()
    shutil.rmtree(directory / "python", ignore_errors=True)
    arguments = [str(directory / "bids"), str(directory / "python"), *options.split()]
    settings = parse_arguments(arguments)[1]
    with contextlib.chdir(directory):
        return time_call(lambda: participant_workflow(settings).run())


def benchmark_participant(
    directory: Path, feature: str, size: str, options: str, peer: str = ""
) -> None:
    """Time the participant level in ``directory`` with ``options``, and print its row.

    ``feature`` and ``size`` label the row. ``peer`` is a key of ``nilearn_peer.SCRIPTS``, or empty.
    """
    from benchmarks import nilearn_peer

    shutil.rmtree(directory / "out", ignore_errors=True)
    options = f"participant --no-reports {options}"
    paths = (directory / "bids", directory / "out")
    command = [time_command(directory, options)]
    python = [min(time_workflow(directory, options) for _ in range(2))]
    if peer:
        command.append(speed.measure_peer(directory, peer).seconds)
        python.append(time_call(partial(nilearn_peer.SCRIPTS[peer], *paths)))
    print_row(feature, size, command, python, "nilearn" * bool(peer))


def benchmark_runs(directory: Path) -> None:
    """Time the participant level on images, simulated in ``directory``."""
    import nilearn.glm.first_level  # noqa: F401

    for voxel_size, n_volumes in ((4, 200), (2, 500)):
        sizes = f"--voxel-size {voxel_size} --rest-volumes {n_volumes} --task-volumes {n_volumes}"
        speed.simulate_dataset(directory, f"{sizes} --cifti --random-seed {SEED}")
        name = f"{voxel_size} mm, {n_volumes} volumes"
        benchmark_participant(directory, "z-maps, with denoising", name, "-t blocks", "glm")
        benchmark_participant(directory, "CIFTI", name, "-t rest --space fsLR")
        benchmark_participant(directory, "Denoising and parcels", name, "-t rest", "denoise")
        peer_cost = speed.measure_peer(directory, "report")
        seconds = time_command(directory, "participant --reports-only")
        print_row("A run's report", name, [seconds, peer_cost.seconds], [], "nilearn")
        print_row("`--dry-run`", name, [time_command(directory, "participant --dry-run")], [])


def benchmark_series(directory: Path) -> None:
    """Time the participant level on parcel time series, simulated in ``directory``."""
    import nilearn.signal  # noqa: F401
    import numpy as np
    import pandas as pd

    for n_subjects, n_parcels, n_volumes in ((4, 100, 200), (30, 400, 1200)):
        shutil.rmtree(directory / "bids", ignore_errors=True)
        for index in range(n_subjects):
            name = f"sub-{index}/func/sub-{index}_task-rest_atlas-a_timeseries"
            (path := directory / "bids" / f"{name}.tsv").parent.mkdir(parents=True)
            values = np.random.default_rng([SEED, index]).normal(size=(n_volumes, n_parcels))
            table = pd.DataFrame(values).add_prefix("p")
            table.to_csv(path, sep="\t", index=False, float_format="%.7g")
            path.with_suffix(".json").write_text('{"RepetitionTime": 2}')
        size = f"{n_subjects} runs, {n_parcels} x {n_volumes}"
        benchmark_participant(directory, "Time series", size, "", "series")


def prepare_study(directory: Path, n_subjects: int, voxel_size: int) -> None:
    """Simulate ``n_subjects`` at ``voxel_size`` mm in ``directory``; run the participant level."""
    shutil.rmtree(directory / "out", ignore_errors=True)
    options = f"--subjects {n_subjects} --voxel-size {voxel_size} --networks 10"
    speed.simulate_dataset(directory, f"{options} --random-seed {SEED}")
    time_command(directory, "participant --no-reports")


def benchmark_states(directory: Path) -> None:
    """Time each state model on studies simulated in ``directory``."""
    from benchmarks import model_peers
    from benchmarks.states import data
    from bidsapp.core.fitted import set_options
    from bidsapp.registry import STATE_MODELS
    from bidsapp.workflows.states.models import get_state_spec

    def fit_and_label(name: str, scans: list[data.Scan]) -> None:
        set_options(model := get_state_spec(name).get_estimator_class()(), **STATE_OPTIONS)
        data.fit_model(model, scans[len(scans) // 4 :])
        for scan in scans:
            model.predict(scan.get_series(model))

    for size, study in STUDY_SIZES.items():
        prepare_study(directory, *study)
        scans = data.read_study(directory / "bids", directory / "out")
        scans = [scan for scan in scans if "blocks" in scan.name]
        for name in STATE_MODELS:
            options = "group --no-reports -t blocks --analysis states --training-steps 100"
            command = [time_command(directory, f"{options} --state-model {name}")]
            python = [time_call(partial(fit_and_label, name, scans))]
            label, peer = model_peers.STATE_BASELINES.get(name, ("", None))
            python += [time_call(partial(peer, scans))] if peer else []
            print_row(f"`{name}`", size, command, python, label)


def benchmark_maps(directory: Path) -> None:
    """Time the activation stages and the reports on studies simulated in ``directory``."""
    from benchmarks import model_peers
    from bidsapp.activation.basis import GroupBasis
    from bidsapp.activation.summary import concatenate_summaries
    from bidsapp.io.images import read_map
    from bidsapp.io.summaries import read_summary
    from bidsapp.workflows.activation.models import get_map_spec

    def fit_and_predict(name: str, rest: list, observed: list) -> None:
        model = (
            get_map_spec(name)
            .get_estimator_class()()
            .fit(rest[len(rest) // 4 :], observed[len(rest) // 4 :])
        )
        for subject in rest:
            model.predict(subject)

    for size, study in STUDY_SIZES.items():
        prepare_study(directory, *study)
        subjects = sorted(directory.glob("out/sub-*/func"))
        options = "group --no-reports --analysis"
        summaries = [read_summary(next(func.glob("*summary.npz"))) for func in subjects]
        space, basis = summaries[0].space, GroupBasis()
        summaries = [concatenate_summaries([summary], space) for summary in summaries]
        paths = [sorted(func.glob("*stat-z_statmap.nii.gz")) for func in subjects]
        observed = [
            [read_map(path).resample_to(space)[0] for path in subject_paths]
            for subject_paths in paths
        ]
        command = [time_command(directory, f"{options} activation --stage basis")]
        training = summaries[len(summaries) // 4 :]
        python = [time_call(partial(fit, training)) for fit in (basis.fit, model_peers.fit_canica)]
        print_row("Group networks", size, command, python, "CanICA, one start")
        command = [time_command(directory, f"{options} activation --stage features")]
        start_time, rest = time.perf_counter(), [basis.transform(summary) for summary in summaries]
        print_row("Features", size, command, [time.perf_counter() - start_time])
        for name in ("glm", "forest", "nn", "stack"):
            command = [time_command(directory, f"{options} activation --activation-model {name}")]
            python = [time_call(partial(fit_and_predict, name, rest, observed))]
            print_row(f"`{name}`", size, command, python)
        models = directory / "out/group/models"
        options = f"participant --no-reports --participant-label 01 --model {models}"
        command = [time_command(directory, options, f"new{study[0]}")]
        print_row("All four on a new subject", size, command, [])
        print_row("All reports", size, [time_command(directory, "group --reports-only")], [])


def run_section(section: Callable[[Path], None]) -> None:
    """Call ``section`` with a temporary directory, suppressing warnings."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary_directory:
        section(Path(temporary_directory))


def main() -> None:
    """Run the sections that the command line names, or all, each in a new process."""
    sections = {
        "runs": benchmark_runs,
        "series": benchmark_series,
        "states": benchmark_states,
        "maps": benchmark_maps,
    }
    print("| Feature | Input | Command, s | Python, s | Peer |\n" + "|---" * 5 + "|", flush=True)
    for section_name in sys.argv[1:] or sections:
        process = multiprocessing.Process(target=run_section, args=[sections[section_name]])
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)
