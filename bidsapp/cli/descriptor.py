"""The Boutiques descriptor, derived from the parser. ``make boutiques.json`` runs this module."""

import argparse
import json
import math
from typing import Any

from bidsapp import __version__
from bidsapp.cli import values
from bidsapp.cli.arguments import get_long_flag
from bidsapp.cli.parser import EXIT_CODES, build_parser

_OMITTED_OPTIONS = ("help", "version", "print_sbatch", "use_plugin", "ignored")
_CREATED_DIRECTORIES = ("output_dir", "work_dir")


def build_descriptor() -> dict[str, Any]:
    """Return the Boutiques descriptor of ``statecast``, as JSON values."""
    parser = build_parser()
    actions = [action for action in parser._actions if action.dest not in _OMITTED_OPTIONS]
    inputs = list(map(_describe_input, actions))
    output = {"id": "outputs", "name": "BIDS derivatives", "path-template": "[OUTPUT_DIR]"}
    errors = [{"code": code, "description": text} for code, text in EXIT_CODES.items() if code]
    return {
        "name": "statecast",
        "description": parser.description,
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join(["statecast", *(entry["value-key"] for entry in inputs)]),
        "container-image": {"type": "docker", "image": f"statecast:{__version__}"},
        "inputs": inputs,
        "groups": list(map(_describe_exclusive_group, parser._mutually_exclusive_groups)),
        "output-files": [output],
        "error-codes": errors,
        "tags": {"domain": ["neuroinformatics", "fmri"], "application-type": "bids"},
    }


def _get_input_id(action: argparse.Action) -> str:
    return (get_long_flag(action) or action.dest).lstrip("-").replace("-", "_")


def _describe_exclusive_group(group: argparse._MutuallyExclusiveGroup) -> dict[str, Any]:
    ids = list(map(_get_input_id, group._group_actions))
    name = " or ".join(ids)
    return {"id": f"one_{ids[0]}", "name": name, "members": ids, "mutually-exclusive": True}


def _describe_input(action: argparse.Action) -> dict[str, Any]:
    name, flag = _get_input_id(action), get_long_flag(action)
    entry = {"id": name, "name": name.replace("_", " "), "value-key": f"[{name.upper()}]"}
    entry |= {"description": (action.help or "").replace("%%", "%")}
    optional = {"command-line-flag": flag, "optional": True} if flag else {}
    return entry | optional | _describe_type(action) | _describe_list(action)


def _describe_type(action: argparse.Action) -> dict[str, Any]:
    if action.nargs == 0:
        return {"type": "Flag"}
    if isinstance(action.type, values.NumberRange):
        limits = {"minimum": action.type.minimum, "maximum": action.type.maximum}
        limits = {key: limit for key, limit in limits.items() if math.isfinite(limit)}
        return {"type": "Number", "integer": action.type.number_type is int, **limits}
    is_path = action.type in (values.parse_path, values.parse_named_path, values.parse_derivatives)
    if is_path and action.dest not in _CREATED_DIRECTORIES:
        return {"type": "File"}
    return {"type": "String"} | ({"value-choices": list(action.choices)} if action.choices else {})


def _describe_list(action: argparse.Action) -> dict[str, Any]:
    if action.nargs in (None, 0):
        return {}
    limits = dict.fromkeys(["min-list-entries", "max-list-entries"], action.nargs)
    return {"list": True} | (limits if isinstance(action.nargs, int) else {})


if __name__ == "__main__":
    print(json.dumps(build_descriptor(), indent=2))
