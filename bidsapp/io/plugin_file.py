"""The file of ``--use-plugin``, in fMRIPrep's format."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from bidsapp.errors import UsageError, format_list
from bidsapp.io import files

_LOCAL_PLUGINS = ("Linear", "MultiProc", "LegacyMultiProc")
_COMMON_TYPES = {"template": str, "max_jobs": int, "max_tries": int, "retry_timeout": int | float}
_ARGUMENT_TYPES: dict[str, dict[str, Any]] = {
    "SLURM": _COMMON_TYPES | {"sbatch_args": str},
    "SGE": _COMMON_TYPES | {"qsub_args": str, "username": str},
    **{name: {"n_procs": int, "memory_gb": int | float} for name in _LOCAL_PLUGINS},
}
_EXAMPLE = "{plugin: SLURM, plugin_args: {sbatch_args: --time=4:00:00}}"


@dataclass(frozen=True)
class Plugin:
    """The ``name`` of a nipype plugin, and its ``arguments`` from ``plugin_args``."""

    name: str
    arguments: dict[str, Any]

    @property
    def is_remote(self) -> bool:
        """Whether it submits jobs to a cluster's scheduler."""
        return self.name not in _LOCAL_PLUGINS


def read_plugin(path: Path) -> Plugin:
    """Return the plugin in the YAML file at ``path``. Raises ``UsageError`` if it is invalid."""
    try:
        content = yaml.safe_load(files.read_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        detail = " ".join(str(error).split())
        raise UsageError(f"{path} is not valid YAML ({detail}). Write it as {_EXAMPLE}.") from None
    if not isinstance(content, dict) or not {"plugin"} <= set(content) <= {"plugin", "plugin_args"}:
        raise UsageError(f"{path} takes plugin and plugin_args, as in {_EXAMPLE}.")
    name, arguments = str(content["plugin"]), content.get("plugin_args") or {}
    if name not in _ARGUMENT_TYPES:
        choices = format_list(_ARGUMENT_TYPES)
        raise UsageError(f"{path} names the plugin {name}. Choose from {choices}.")
    if not isinstance(arguments, dict):
        raise UsageError(f"{path} must give plugin_args as a mapping, as in {_EXAMPLE}.")
    plugin = Plugin(name, arguments)
    _check_arguments(plugin, path)
    return plugin


def _check_arguments(plugin: Plugin, path: Path) -> None:
    """Unknown arguments are ignored for a local plugin, and rejected as typos for a cluster's."""
    types = _ARGUMENT_TYPES[plugin.name]
    if plugin.is_remote and (unknown := plugin.arguments.keys() - types.keys()):
        raise UsageError(
            f"{path} has the argument {format_list(unknown)}. Use {format_list(types)}."
        )
    for key in types.keys() & plugin.arguments.keys():
        value, is_string = plugin.arguments[key], types[key] is str
        if not isinstance(value, types[key]) or not (is_string or value > 0):
            expected = "a string" if is_string else "a positive number"
            raise UsageError(f"{path}: {key} must be {expected}, and is {value!r}.")
    for key in ("sbatch_args", "qsub_args"):
        try:
            shlex.split(plugin.arguments.get(key, ""))
        except ValueError as error:
            raise UsageError(f"{path}: {key} cannot be split into arguments ({error}).") from None
