"""The flags. The parser returns only explicit options: the defaults are in ``settings``."""

import argparse
import math
from functools import partial
from typing import Any

from bidsapp import __version__
from bidsapp.cli import values
from bidsapp.cli.values import NumberRange, parse_path
from bidsapp.registry import ACTIVATION_MODELS, STATE_MODELS
from bidsapp.settings import ANALYSES, NAMED_ATLASES, STAGES, Design, Preprocessing, Training

EXIT_CODES = {
    0: "done",
    1: "a job failed",
    2: "usage",
    18: "empty selection",
    65: "bad data",
    66: "missing input",
    73: "output not writable",
}

type _Keywords = dict[str, Any]
"""Keyword arguments of ``add_argument`` that several options have in common."""

_MULTIPLE: _Keywords = {"nargs": "+", "action": "extend"}
_NAMES: _Keywords = {"metavar": "NAME", **_MULTIPLE}
_DIRECTORY: _Keywords = {"type": parse_path, "metavar": "DIR"}
_FILE: _Keywords = {"type": parse_path, "metavar": "FILE"}


def build_parser() -> argparse.ArgumentParser:
    """Return the argument parser of ``statecast``."""
    parser = argparse.ArgumentParser(
        "statecast",
        usage="statecast BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description="Preprocess and denoise fMRI, and extract parcel time series (participant); "
        "then detect brain states and predict task maps from rest (group).",
        epilog=f"Exit codes: {', '.join(f'{code} {text}' for code, text in EXIT_CODES.items())}.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "bids_dir",
        type=parse_path,
        help="a raw dataset, fMRIPrep output, an HCP tree, or parcel time series",
    )
    add("output_dir", type=parse_path, help="the directory for the derivatives")
    add("level", choices=["participant", "group"], help="run participant first")
    _add_selection_options(parser.add_argument_group("selection"))
    _add_denoising_options(parser.add_argument_group("denoising"))
    _add_atlas_and_map_options(parser.add_argument_group("atlas and task maps"))
    _add_group_level_options(parser.add_argument_group("group level"))
    _add_state_options(parser.add_argument_group("brain states"))
    _add_statistics_options(parser.add_argument_group("statistics on state dynamics"))
    _add_activation_options(parser.add_argument_group("task maps from rest"))
    _add_resource_options(parser.add_argument_group("resources"))
    _add_cluster_options(parser.add_argument_group("clusters"))
    _add_general_options(parser.add_argument_group("general"))
    return parser


def _accept_labels(entity: str) -> _Keywords:
    return {"type": lambda text: text.removeprefix(f"{entity}-"), "metavar": "LABEL", **_MULTIPLE}


def _accept_integer(minimum: int, maximum: float = math.inf, metavar: str = "N") -> _Keywords:
    return {"type": NumberRange(int, minimum, maximum), "metavar": metavar}


def _accept_count_or_auto(minimum: int) -> _Keywords:
    return {"type": partial(values.parse_count_or_auto, minimum=minimum), "metavar": "auto|N"}


def _accept_fraction(maximum: float) -> _Keywords:
    return {"type": NumberRange(float, 0, maximum), "metavar": "FRACTION"}


def _accept_band(minimum: float, maximum: float = math.inf) -> _Keywords:
    return {"type": NumberRange(float, minimum, maximum), "metavar": ("LOW", "HIGH"), "nargs": 2}


def _add_selection_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--participant-label",
        "--participant_label",
        **_accept_labels("sub"),
        help="subjects, with or without sub-",
    )
    add("--session-id", **_accept_labels("ses"), help="sessions")
    add("-t", "--task-id", **_accept_labels("task"), help="tasks")
    add(
        "--space",
        help="such as MNI152NLin6Asym:res-2, or fsLR for CIFTI (default: MNI152; for HCP, fsLR)",
    )
    add(
        "--exclude",
        type=values.parse_exclusion,
        metavar="RUN|FILE",
        **_MULTIPLE,
        help="runs by their entities, such as sub-03_task-x_run-2, or a file with one on each line",
    )
    add("--bids-filter-file", **_FILE, help='pybids filters under "bold"')
    add(
        "-d",
        "--derivatives",
        type=values.parse_derivatives,
        metavar="DIR",
        help="the preprocessed dataset",
    )
    add("--raw-dir", **_DIRECTORY, help="the raw dataset, which has the events")
    add(
        "--rest-task",
        **_accept_labels("task"),
        help="the tasks that are rest (default: those starting with rest)",
    )
    add(
        "--condition-column",
        metavar="NAME",
        help=f"in the events (default: {Design.condition_column})",
    )


def _add_denoising_options(group: argparse._ArgumentGroup) -> None:
    add, defaults = group.add_argument, Preprocessing()
    add(
        "--denoising-method",
        choices=["nonaggr", "aggr", "none"],
        help=f"how noise components are removed (default: {defaults.denoising_method})",
    )
    add("--ica-dimensionality", **_accept_count_or_auto(1), help="component count (default: auto)")
    add("--aroma-masks", **_DIRECTORY, help="contains mask_{csf,edge,out}.nii.gz")
    add(
        "--aroma-labels",
        type=values.parse_named_path,
        metavar="PATH",
        **_MULTIPLE,
        help="AROMA metrics tables whose labels you edited, or directories of them",
    )
    add("--confounds", **_NAMES, help="paper (default), 24P, 36P, acompcor, none, or column names")
    add_exclusive = group.add_mutually_exclusive_group().add_argument
    add_exclusive("--bandpass", **_accept_band(0), help=f"in Hz (default: {defaults.bandpass})")
    add_exclusive(
        "--no-bandpass", dest="bandpass", action="store_const", const=None, help="do not filter"
    )
    add(
        "--fd-thresh",
        type=NumberRange(float, 0.001),
        metavar="MM",
        help="censor volumes that move more",
    )
    add(
        "--motion-filter",
        **_accept_band(2, 120),
        help="remove respiration from the motion parameters: a band-stop in breaths per minute",
    )
    add(
        "--dummy-scans",
        **_accept_count_or_auto(0),
        help="volumes to drop (default: auto, from the confounds)",
    )
    add("--write-denoised", action="store_true", help="also write the denoised 4D image")
    add("--write-preprocessed", action="store_true", help="also write a raw run's resampled image")


def _add_atlas_and_map_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--atlas",
        type=values.parse_atlas,
        metavar="NAME|FILE",
        help=f"builtin (default), {', '.join(NAMED_ATLASES)}, or a NIfTI or dlabel file; "
        "for time-series input, the name of one of its atlases",
    )
    add("--parcel-table", **_FILE, help="names, networks, hemispheres and centroids of the parcels")
    add(
        "--min-coverage",
        **_accept_fraction(1),
        help=f"parcels with lower coverage are n/a (default: {Preprocessing.min_coverage})",
    )
    add(
        "--contrast",
        type=values.parse_contrast,
        metavar="NAME=EXPRESSION",
        **_MULTIPLE,
        help="default: each condition against baseline",
    )
    add("--model", **_DIRECTORY, help="a trained model, or group/models: apply it, or score it")
    add("--skip-range-check", action="store_true", help="also apply --model to atypical scans")


def _add_group_level_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--analysis", choices=ANALYSES, **_MULTIPLE, help="default: all that the data allow")
    add_exclusive = group.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--test-fraction",
        **_accept_fraction(0.99),
        help=f"of subjects to hold out; 0 scores nothing (default: {Training.test_fraction})",
    )
    add_exclusive("--test-label", **_accept_labels("sub"), help="the subjects to hold out")
    add_exclusive(
        "--cv", **_accept_integer(2, metavar="K"), help="hold out every subject once, in K folds"
    )
    add(
        "--family-column",
        metavar="NAME",
        help="of participants.tsv; keeps relatives together (default: family_id or rel_family_id)",
    )


def _add_state_options(group: argparse._ArgumentGroup) -> None:
    add, defaults = group.add_argument, Training()
    add(
        "--state-model",
        choices=list(STATE_MODELS),
        **_NAMES,
        help=f"of {', '.join(STATE_MODELS)} (default: geometric decoder, and caps hmm where there "
        "are no blocks)",
    )
    add("--window", **_accept_integer(3), help="in volumes (default: half a block, or 20)")
    add(
        "--n-states",
        **_accept_integer(2),
        help="state count (default: the conditions and baseline; caps, leida and hmm select it)",
    )
    add(
        "--hemodynamic-lag",
        type=values.parse_lag,
        metavar="auto|S",
        help=f"seconds from stimulus to signal (default: {defaults.hemodynamic_lag:g})",
    )
    add(
        "--training-steps",
        **_accept_integer(0),
        help=f"the maximum for a network (default: {defaults.training_steps})",
    )
    add(
        "--validation-fraction",
        **_accept_fraction(0.5),
        help=f"of training subjects, for early stopping (default: {defaults.validation_fraction})",
    )
    add("--geometric-preset", choices=["mended", "paper"], help="default: mended")
    add(
        "--no-attention", dest="attention", action="store_false", help="geometric without attention"
    )
    add("--no-cnn", dest="cnn", action="store_false", help="geometric without convolution")
    add(
        "--hmm-observations",
        choices=["auto", "activation", "volumes", "windows"],
        help="default: auto",
    )


def _add_statistics_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--effect", **_NAMES, help="to test: columns of participants.tsv, or session or task")
    add("--covariates", **_NAMES, help="columns of participants.tsv; motion is added if known")
    add("--permutations", **_accept_integer(19, 10**7), help=f"default: {Training.permutations}")


def _add_activation_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--activation-model",
        choices=list(ACTIVATION_MODELS),
        **_NAMES,
        help=f"of {', '.join(ACTIVATION_MODELS)} (default: stack glm)",
    )
    add(
        "--activation-preset",
        choices=["fast", "paper"],
        help="paper trains glm, nn and forest as published, which can take weeks (default: fast)",
    )
    add("--activation-search", action="store_true", help="tune nn and forest on separate subjects")
    add(
        "--activation-curves",
        action="store_true",
        help="also score fewer training subjects, and other numbers of averaged models",
    )


def _add_resource_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--nprocs",
        "--n_cpus",
        "--n-cpus",
        **_accept_integer(1),
        help="total CPU count (default: the allocation)",
    )
    add("--omp-nthreads", **_accept_integer(1), help="threads per job (default: 1)")
    add(
        "--mem-gb",
        "--mem_gb",
        type=NumberRange(float, 0.1),
        metavar="GB",
        help="total memory of parallel jobs (default: 90%% of the allocation)",
    )
    add(
        "--mem-mb",
        dest="mem_gb",
        type=NumberRange(float, 100, divisor=1024),
        metavar="MB",
        help="the same in MB",
    )
    add("--device", choices=["auto", "cpu", "cuda"], help="for torch (default: auto, which is cpu)")
    add("-w", "--work-dir", **_DIRECTORY, help="default: a temporary directory")


def _add_cluster_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--use-plugin", **_FILE, help="YAML with a nipype plugin, such as SLURM, and its arguments")
    stages = list(dict.fromkeys(name for names in STAGES.values() for name in names))
    by_level = "; ".join(f"{level}: {', '.join(names)}" for level, names in STAGES.items())
    add("--stage", choices=stages, metavar="NAME", help=f"run one stage ({by_level})")
    add("--shard", type=values.parse_shard, metavar="I/N", help="run shard I of N, counted from 1")
    add(
        "--print-sbatch",
        type=parse_path,
        metavar="IMAGE",
        help="print a script that submits SLURM arrays from this level on, in a Singularity image",
    )


def _add_general_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--dry-run", action="store_true", help="check the input and list the jobs; write nothing")
    add("--random-seed", **_accept_integer(0, 2**32 - 1), help="default: 0")
    add("-v", "--verbose", action="store_true", help="log every job")
    add("--version", action="version", version=f"statecast {__version__}")
    add_exclusive = group.add_mutually_exclusive_group().add_argument
    add_exclusive("--no-reports", action="store_true", help="write no HTML reports")
    add_exclusive("--reports-only", action="store_true", help="only write them, from OUTPUT_DIR")
    add(
        "--skip-bids-validation",
        "--skip_bids_validator",
        "--notrack",
        dest="ignored",
        action="store_true",
        help="accepted because pipelines pass them; they have no effect",
    )
