"""Logging to standard error, in one format for the main process and the workers."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


def start_logging(level: int) -> None:
    """Log the package's messages of at least ``level`` to standard error."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("bidsapp")
    logger.handlers = [handler]
    logger.setLevel(level)


@contextmanager
def silence_nipype() -> Iterator[None]:
    """Suppress nipype's log messages in the block, unless the package logs at debug level.

    The levels are restored afterwards, as the caller may be a node of another workflow.
    """
    is_verbose = logging.getLogger("bidsapp").isEnabledFor(logging.DEBUG)
    with ExitStack() as stack:
        for name in ("workflow", "interface", "utils"):
            logger = logging.getLogger(f"nipype.{name}")
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO if is_verbose else logging.CRITICAL)
        yield


class _ListHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.messages: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        """Append the level and the text of ``record`` to ``messages``."""
        self.messages.append((record.levelno, record.getMessage()))


@contextmanager
def capture_messages(level: int) -> Iterator[list[tuple[int, str]]]:
    """Yield a list that collects the level and text of each message of at least ``level``.

    A job on another machine returns it to the main process.
    """
    logger, handler = logging.getLogger("bidsapp"), _ListHandler()
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield handler.messages
    finally:
        logger.removeHandler(handler)
