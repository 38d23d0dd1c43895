"""Paths in the output directory, and the fields of the templates in ``OutputSpec``."""

from collections.abc import Mapping
from pathlib import Path

from bidsapp.io.entities import Entities, format_entities, get_func_directory


def format_scan_prefix(entities: Mapping[str, str | None], space: str | None) -> str:
    """Return the value of ``{scan}``: the directory and prefix of ``entities`` in ``space``."""
    return (get_func_directory(entities) / format_entities({**entities, "space": space})).as_posix()


def format_atlas_suffix(atlas: str | None) -> str:
    """Return the value of ``{on_atlas}`` for ``atlas``, which is None for maps of voxels."""
    return f"_atlas-{atlas}" if atlas else ""


def get_record_path(step: str, entities: Entities) -> Path:
    """Return the relative path of the job record of ``step`` for ``entities``."""
    directory = f"sub-{entities['sub']}" if "sub" in entities else "group"
    return Path(directory, "log", f"{format_entities(entities)}_{step}.json".removeprefix("_"))


def get_fold_entities(fold: int | None) -> dict[str, str]:
    """Return the entities of the 1-based ``fold``, which is None without cross-validation."""
    return {"fold": str(fold)} if fold else {}


def get_fold_directory(fold: int | None) -> str:
    """Return the value of ``{home}``: the directory of ``fold``, or of the group if it is None."""
    return f"group/folds/fold-{fold}" if fold else "group"


def get_model_directory(model: str, task: str | None = None, fold: int | None = None) -> Path:
    """Return the relative directory of ``model``, trained on ``task`` in ``fold``, if given."""
    return Path(get_fold_directory(fold), "models", f"{model}-{task}" if task else model)
