"""``statecast-fetch``: download the named atlases ahead of offline use."""

import argparse
import logging
from collections.abc import Sequence

from bidsapp.cli.app import run_command
from bidsapp.errors import StatecastError, format_list
from bidsapp.logs import start_logging
from bidsapp.settings import NAMED_ATLASES

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line ``argv``, by default the process's, and return the exit code."""
    parser = argparse.ArgumentParser(
        "statecast-fetch",
        description="Download atlases into the directory STATECAST_DATA, or else the user's cache.",
    )
    choices = format_list(NAMED_ATLASES)
    parser.add_argument("atlas", nargs="*", help=f"{choices} (default: all)")
    atlases = parser.parse_args(argv).atlas
    if unknown := [name for name in atlases if name not in NAMED_ATLASES]:
        parser.error(f"there is no atlas {format_list(unknown)}; choose from {choices}")
    start_logging(logging.INFO)
    return run_command(lambda: _fetch_atlases(atlases or NAMED_ATLASES))


def _fetch_atlases(atlases: Sequence[str]) -> list[StatecastError]:
    from bidsapp.io import downloads

    errors = []
    for atlas in atlases:
        try:
            downloads.fetch_atlas(atlas)
            logger.info("%s is in %s", atlas, downloads.get_cache_directory())
        except StatecastError as error:
            errors.append(error)
    return errors
