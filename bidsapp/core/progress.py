"""Progress reporting through log lines, which suit both a terminal and a cluster's log file."""

import logging
import time
from collections.abc import Iterator
from typing import Protocol

logger = logging.getLogger(__name__)


class SizedIterable[Item](Protocol):
    """An iterable with a length."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Item]: ...


class Progress:
    """Counts completed units of work out of ``total``, and logs them under ``description``.

    It logs at most once per ``interval`` seconds, and on completion.
    """

    def __init__(self, description: str, total: int, interval: float = 5.0) -> None:
        self.description, self.total, self.interval = description, total, interval
        self.completed_count = 0
        self._start_time = self._last_log_time = time.monotonic()

    def advance(self, detail: str = "") -> None:
        """Count one unit as completed. ``detail`` is appended to the log line, if one is due."""
        self.completed_count += 1
        now = time.monotonic()
        if now - self._last_log_time >= self.interval or self.completed_count == self.total:
            self._last_log_time = now
            note = f"{now - self._start_time:.0f} s" + (f", {detail}" if detail else "")
            logger.info(
                "%s: %d of %d (%s)", self.description, self.completed_count, self.total, note
            )


def track_progress[Item](description: str, items: SizedIterable[Item]) -> Iterator[Item]:
    """Yield ``items``, logging progress under ``description``.

    An item counts as completed when the next is requested.
    """
    progress = Progress(description, len(items))
    for item in items:
        yield item
        progress.advance()
