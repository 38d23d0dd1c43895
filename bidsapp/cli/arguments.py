"""Conversion from command-line arguments to ``Settings``, and back."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from bidsapp.cli.parser import build_parser
from bidsapp.settings import STAGES, Design, Preprocessing, Resources, Selection, Settings, Training

_GROUP_TYPES = {
    "selection": Selection,
    "preprocessing": Preprocessing,
    "design": Design,
    "training": Training,
    "resources": Resources,
}


def parse_arguments(argv: Sequence[str] | None) -> tuple[str, Settings, bool]:
    """Return the analysis level, the settings and the verbose flag from ``argv``.

    None stands for the process's arguments. Raises ``SystemExit`` after it has printed a usage
    error, the help or the version.
    """
    parser = build_parser()
    options = vars(parser.parse_args(argv))
    for conflict in _find_conflicts(options):
        parser.error(conflict)
    groups = {name: _build_dataclass(cls, options) for name, cls in _GROUP_TYPES.items()}
    settings = _build_dataclass(Settings, options | groups | {"explicit": frozenset(options)})
    return options["level"], settings, "verbose" in options


def _build_dataclass(cls: Any, options: Mapping[str, Any]) -> Any:
    """Takes the ``options`` that are fields of ``cls``, and converts lists to tuples."""
    items = ((field.name, options[field.name]) for field in fields(cls) if field.name in options)
    return cls(**{key: tuple(value) if isinstance(value, list) else value for key, value in items})


def _find_conflicts(options: Mapping[str, Any]) -> Iterator[str]:
    level, names = options["level"], options.keys()
    for name in ("bandpass", "motion_filter"):
        if (band := options.get(name)) and band[0] >= band[1]:
            yield f"--{name.replace('_', '-')} takes the lower edge first"
    if options.get("omp_nthreads", 1) > options.get("nprocs", float("inf")):
        yield "--omp-nthreads cannot exceed --nprocs"
    if level == "group" and "aroma_labels" in names:
        yield "--aroma-labels changes the denoising, which the participant level does"
    if "stage" in names and options["stage"] not in STAGES[level]:
        yield f"the stages of the {level} level are {', '.join(STAGES[level])}"
    if level == "group" and "shard" in names and not names & {"stage", "reports_only"}:
        yield f"at the group level, --shard needs a --stage: {', '.join(STAGES[level])}"
    if "print_sbatch" in names and names & {"dry_run", "use_plugin", "stage", "shard"}:
        yield "--print-sbatch cannot be combined with --dry-run, --use-plugin, --stage or --shard"
    if "reports_only" in names and names & {"dry_run", "print_sbatch", "stage"}:
        yield "--reports-only cannot be combined with --dry-run, --print-sbatch or --stage"


def get_explicit_options(settings: Settings) -> dict[str, Any]:
    """Return the values in ``settings`` that the user set explicitly, by field name."""
    groups = [settings, *(getattr(settings, name) for name in _GROUP_TYPES)]
    values = {name: value for group in groups for name, value in vars(group).items()}
    return {name: value for name, value in values.items() if name in settings.explicit}


def to_flags(options: Mapping[str, Any]) -> list[str]:
    """Return arguments that parse to ``options``, which are by field name. Omits positionals."""
    arguments: dict[str, list[str]] = {}
    for action in build_parser()._actions:
        if action.option_strings and action.dest in options and not arguments.get(action.dest):
            arguments[action.dest] = _format_option(action, options[action.dest])
    return [token for tokens in arguments.values() for token in tokens]


def get_long_flag(action: argparse.Action) -> str:
    """Return the first ``--flag`` of ``action``, or an empty string if it is positional."""
    return next((flag for flag in action.option_strings if flag.startswith("--")), "")


def _format_option(action: argparse.Action, value: Any) -> list[str]:
    """``--flag=value`` prevents a value that starts with a dash from being parsed as a flag."""
    flag = get_long_flag(action)
    if action.nargs == 0:
        return [flag] if value == action.const else []
    if isinstance(action.nargs, int):
        return [flag, *map(str, value)] if value else []
    items = value if action.nargs == "+" else [value]
    return [f"{flag}={_format_value(item)}" for item in items]


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return "=".join(value) if isinstance(value[0], str) else "/".join(map(str, value))
    return "auto" if value is None else str(value)
