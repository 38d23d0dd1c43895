"""The only directory besides the output directory that a call writes to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bidsapp.core.environment import set_environment, set_temporary_directory
from bidsapp.engine.graph import Graph
from bidsapp.io import files


@contextmanager
def create_work_directory(graph: Graph, is_shared: bool) -> Iterator[str]:
    """Yield a private directory for ``graph``, which libraries also use for temporary files.

    With ``is_shared``, other machines must be able to access it. It is removed when the block ends.
    """
    parent = graph.resources.work_dir or _select_parent(graph.dataset.root, is_shared)
    with files.translate_write_errors(parent):
        parent.mkdir(parents=True, exist_ok=True)
        directory = TemporaryDirectory(prefix=".statecast-", dir=parent, ignore_cleanup_errors=True)
    variables = {"TMPDIR": directory.name}
    if not os.access(os.environ.get("MPLCONFIGDIR") or os.environ.get("HOME", ""), os.W_OK):
        variables["MPLCONFIGDIR"] = directory.name
    with directory, set_environment(variables), set_temporary_directory(directory.name):
        yield directory.name


def _select_parent(output_directory: Path, is_shared: bool) -> Path:
    default = Path(os.environ.get("TMPDIR") or "/tmp").absolute()
    return default if not is_shared and os.access(default, os.W_OK) else output_directory / "logs"
