"""``statecast``: the BIDS-App."""

import atexit
import gc
import logging
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from bidsapp.cli.arguments import parse_arguments
from bidsapp.core.environment import set_environment
from bidsapp.engine.allocation import count_allocated_cpus
from bidsapp.engine.workers import start_fork_server
from bidsapp.errors import StatecastError
from bidsapp.logs import start_logging
from bidsapp.settings import Resources, Settings

logger = logging.getLogger(__name__)

_INTERRUPTED_EXIT_CODE = 130
_THREADED_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "NUMEXPR")


def main(argv: Sequence[str | os.PathLike[str]] | None = None) -> int:
    """Run the command line ``argv``, by default the process's, and return the exit code."""
    try:
        level, settings, verbose = parse_arguments(None if argv is None else list(map(str, argv)))
    except SystemExit as error:  # argparse has printed the usage error, the help or the version.
        return int(error.code or 0)
    start_logging(logging.DEBUG if verbose else logging.INFO)
    # Libraries size their thread pools as they load, some of them in the middle of a job.
    thread_count = str(settings.resources.omp_nthreads)
    limits = {f"{name}_NUM_THREADS": thread_count for name in _THREADED_LIBRARIES}
    command = _check_level if settings.dry_run else _execute_level
    command = _print_sbatch if settings.print_sbatch else command
    with set_environment(limits), _interrupt_on_sigterm():
        return run_command(lambda: command(level, settings))


def run_command(command: Callable[[], Sequence[StatecastError]]) -> int:
    """Call ``command``, log the errors that it returns or raises, and return the exit code.

    The code is that of the errors if they agree, 1 if they differ, and 130 after an interrupt.
    """
    try:
        errors = command()
    except StatecastError as error:
        errors = [error]
    except KeyboardInterrupt:
        logger.error("Interrupted.")
        return _INTERRUPTED_EXIT_CODE
    for message in sorted(set(map(str, errors))):
        logger.error("%s", message)
    codes = {error.exit_code for error in errors} or {0}
    return codes.pop() if len(codes) == 1 else StatecastError.exit_code


@contextmanager
def _interrupt_on_sigterm() -> Iterator[None]:
    """Schedulers and ``docker stop`` send SIGTERM, which a container's PID 1 would ignore."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        yield


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """For imports: collecting the libraries' objects, on import and at exit, costs 0.5 s."""
    gc.disable()
    try:
        yield
    finally:
        _freeze_objects()
        gc.enable()
        atexit.register(_freeze_objects)


def _freeze_objects() -> None:
    """Frozen objects are never freed, which torch's extensions would report as leaks at exit."""
    if "torch" not in sys.modules:
        gc.freeze()


def _start_fork_server_early(resources: Resources) -> None:
    """Given a spare CPU, the fork server imports its libraries in parallel with this process."""
    cpu_count = min(resources.nprocs or math.inf, count_allocated_cpus())
    if cpu_count >= 2 * resources.omp_nthreads and not resources.use_plugin:
        start_fork_server()


def _print_sbatch(level: str, settings: Settings) -> list[StatecastError]:
    with _suspend_garbage_collection():
        from bidsapp.cli.sbatch import build_sbatch_script

    print(build_sbatch_script(level, settings))
    return []


def _check_level(level: str, settings: Settings) -> list[StatecastError]:
    with _suspend_garbage_collection():
        from bidsapp.workflows.dry_run import check_group, check_participants
        from bidsapp.workflows.levels import resolve_resources

    check = check_participants if level == "participant" else check_group
    report, errors = check(resolve_resources(settings)[0])
    print(report, end="\n\n", flush=True)
    return errors


def _execute_level(level: str, settings: Settings) -> list[StatecastError]:
    _start_fork_server_early(settings.resources)
    with _suspend_garbage_collection():
        from bidsapp.engine.job_records import list_paths
        from bidsapp.reports.page import PAGE
        from bidsapp.workflows.levels import run_level
        from bidsapp.workflows.reporting.score_summary import summarise_scores

    result, resources = run_level(level, settings), settings.resources
    has_scores = resources.stage in (None, "score") and not resources.shard
    has_scores &= not settings.reports_only
    if level == "group" and has_scores and not result.errors:
        print(summarise_scores(list(result.records.values())), end="\n\n", flush=True)
    if result.records:
        logger.info("The outputs are in %s", settings.output_dir)
    if pages := list_paths(result.records.values(), PAGE):
        logger.info("Open the report %s", min(pages))
    return result.errors
