"""Writing an output with its sidecar, and the top-level files of a BIDS derivative dataset."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsapp import __version__
from bidsapp.core.data import Maps
from bidsapp.core.space import Parcels
from bidsapp.errors import StatecastError, UsageError
from bidsapp.io import files, images, tables
from bidsapp.io.datasets.description import DESCRIPTION, is_statecast_output, read_description
from bidsapp.io.datasets.records import Dataset
from bidsapp.io.output_specs import OutputSpec

type Content = pd.DataFrame | Maps | Mapping[str, np.ndarray] | bytes

_BIDSIGNORE_PATTERNS = (
    "*.html",
    "figures",
    "group",
    "log",
    "logs",
    "/atlas-*",
    "*_carpet.*",
    "*_components.*",
    "*_estimates.*",
    "*_metrics.*",
    "*_mixing.*",
    "*_relmat.*",
    "*_states.*",
    "*_statmap.*",
    "*_summary.*",
    "*_timeseries.*",
    "*desc-*events.*",  # With underscores, the validator's matcher misses these.
    "*fsLR*bold.*",
)
_RAW_BIDSIGNORE_PATTERNS = ("*_boldref.*", "*_xfm.*")


def write_output(
    path: Path, output_spec: OutputSpec, content: Content, metadata: Mapping[str, Any]
) -> None:
    """Write ``content`` to ``path``, with a sidecar from ``output_spec`` and ``metadata``."""
    if isinstance(content, pd.DataFrame):
        tables.write_table(path, content)
    elif isinstance(content, Maps):
        images.write_maps(path, content, metadata.get("RepetitionTime"))
    elif isinstance(content, bytes):
        with files.write_atomically(path) as stream:
            stream.write(content)
    else:
        files.write_arrays(path, content)
    columns = {
        name: {"Description": description} for name, description in output_spec.columns.items()
    }
    files.write_json(
        get_sidecar_path(path), {"Description": output_spec.description, **metadata, **columns}
    )


def get_sidecar_path(path: Path) -> Path:
    """Return the path of the JSON sidecar of ``path``."""
    return path.with_name(path.name.split(".")[0] + ".json")


def has_statecast_sidecar(path: Path) -> bool:
    """Return whether ``path`` has a readable sidecar with the keys that statecast writes."""
    with suppress(StatecastError):
        return files.read_json(get_sidecar_path(path)).keys() >= {"Sources", "Settings"}
    return False


def build_relation_table(matrix: np.ndarray, parcels: Parcels) -> pd.DataFrame:
    """Return ``matrix`` as a square table of ``parcels``, indexed by ``Node`` as in XCP-D."""
    return pd.DataFrame(matrix, pd.Index(parcels.names, name="Node"), list(parcels.names), float)


def read_relation_table(path: Path) -> tuple[np.ndarray, Parcels]:
    """Return the ``(parcels, parcels)`` matrix and the parcels of the table at ``path``."""
    table = tables.read_output_table(path).iloc[:, 1:]
    with files.translate_read_errors(path):
        return table.to_numpy(float), Parcels(tuple(table.columns))


def get_dataset_links(dataset: Dataset) -> dict[str, Path]:
    """Return the roots of ``dataset`` by the names that the BIDS URIs in ``Sources`` use."""
    return {"source": dataset.root} | ({"raw": dataset.raw_root} if dataset.raw_root else {})


def check_output_directory(output_dir: Path) -> None:
    """Raise if ``output_dir`` contains another tool's dataset or is not writable."""
    if read_description(output_dir) and not is_statecast_output(output_dir):
        raise UsageError(f"{output_dir} holds another dataset. Choose a separate output directory.")
    files.check_writable(output_dir)


def write_description(output_dir: Path, dataset: Dataset) -> None:
    """Write ``dataset_description.json`` and ``.bidsignore`` in ``output_dir``.

    The description links to the input ``dataset``. Entries that the user added are preserved.
    """
    stored, ignore_path = read_description(output_dir), output_dir / ".bidsignore"
    defaults = {
        "Name": "statecast derivatives",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
    }
    statecast_entry, *other_entries = stored.get("GeneratedBy") or [{}]
    description = (
        defaults
        | stored
        | {
            "GeneratedBy": [
                statecast_entry | {"Name": "statecast", "Version": __version__},
                *other_entries,
            ],
            "DatasetLinks": (stored.get("DatasetLinks") or {}) | get_dataset_links(dataset),
        }
    )
    files.write_json(output_dir / DESCRIPTION, description)
    lines = files.read_text(ignore_path).splitlines() if ignore_path.is_file() else []
    is_raw = any(run.raw_files for run in dataset.runs)
    patterns = _BIDSIGNORE_PATTERNS + _RAW_BIDSIGNORE_PATTERNS * is_raw
    lines += [pattern for pattern in patterns if pattern not in lines]
    files.write_text(ignore_path, "\n".join([*lines, ""]))
    files.remove_partial_files([output_dir / DESCRIPTION, ignore_path])
