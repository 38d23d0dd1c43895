"""Errors that the user can correct. Each message names the cause and the fix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MEMORY_HINT = "Give the job more memory, or lower --nprocs or --mem-gb."


class StatecastError(Exception):
    """An error that the command line reports as one message and an exit code."""

    exit_code = 1


class UsageError(StatecastError):
    """The options are invalid, or conflict with each other."""

    exit_code = 2


class EmptySelectionError(StatecastError):
    """The filters selected nothing."""

    exit_code = 18


class DataError(StatecastError, ValueError):
    """The input exists but cannot be used."""

    exit_code = 65


class MissingInputError(StatecastError):
    """A file or directory that the job needs does not exist."""

    exit_code = 66


class OutputError(StatecastError):
    """The output cannot be written."""

    exit_code = 73


@contextmanager
def prefix_errors(error_source: object) -> Iterator[None]:
    """Prefix the message of a ``DataError`` in the block with ``error_source``, such as a path.

    Code that receives only arrays cannot name the file that they came from.
    """
    try:
        yield
    except DataError as error:
        raise type(error)(f"{error_source}: {error}") from None


def format_list(items: Iterable[object], limit: int = 12) -> str:
    """Return the first ``limit`` distinct ``items``, comma-separated, and a count of the others."""
    names = list(dict.fromkeys(map(str, items)))
    suffix = f" and {len(names) - limit} more" if len(names) > limit else ""
    return (", ".join(names[:limit]) or "none") + suffix
