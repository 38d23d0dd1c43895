"""Worker processes that log like their parent, and never outlive it."""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing import forkserver
from multiprocessing.connection import Connection

from bidsapp.core.environment import set_temporary_directory
from bidsapp.errors import MEMORY_HINT, StatecastError
from bidsapp.logs import start_logging

_SHARED_MEMORY_DIRECTORY = "/dev/shm"


def start_fork_server() -> None:
    """Start the process that workers are forked from. It imports the libraries in the background.

    Its socket must outlive a call's work directory. On Linux it goes where the pool's semaphores
    are, which is local and writable even in a read-only container.
    """
    forkserver.set_forkserver_preload(["bidsapp.workflows.preload"])
    is_writable = os.access(_SHARED_MEMORY_DIRECTORY, os.W_OK)
    with set_temporary_directory(_SHARED_MEMORY_DIRECTORY if is_writable else "/tmp"):
        forkserver.ensure_running()


@contextmanager
def create_worker_pool(n_workers: int) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool of ``n_workers``. If one is killed, all stop, with a ``StatecastError``."""
    start_fork_server()
    context = multiprocessing.get_context("forkserver")
    reader, writer = context.Pipe(duplex=False)
    arguments = logging.getLogger("bidsapp").getEffectiveLevel(), dict(os.environ), reader
    with reader, writer, ProcessPoolExecutor(n_workers, context, _init_worker, arguments) as pool:
        try:
            yield pool
        except BrokenProcessPool:
            raise StatecastError(
                f"A worker process was killed, most likely for lack of memory. {MEMORY_HINT} "
                "The same command then resumes where this one stopped."
            ) from None
        except BaseException:
            writer.close()
            raise


def _init_worker(log_level: int, environment: dict[str, str], parent_pipe: Connection) -> None:
    """The fork server keeps the environment that it started in, which may be an earlier call's."""
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    for signum in (signal.SIGINT, signal.SIGTERM):  # The parent reports an interruption.
        signal.signal(signum, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=[parent_pipe], daemon=True).start()
    start_logging(log_level)


def _exit_with_parent(parent_pipe: Connection) -> None:
    """An orphan would keep writing, concurrently with the call that replaces its parent."""
    parent_pipe.poll(None)
    os._exit(1)
