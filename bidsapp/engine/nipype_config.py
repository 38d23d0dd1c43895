"""nipype's global configuration, which a user's ``nipype.cfg`` may set for other workflows."""

import configparser
from collections.abc import Iterator
from contextlib import contextmanager

from bidsapp.errors import UsageError

EXECUTION_OPTIONS = {
    "check_version": False,
    "crashfile_format": "txt",
    "create_report": False,
    "job_finished_timeout": 30,
    "local_hash_check": False,
    "poll_sleep_duration": 2,
    "remove_node_directories": False,
    "remove_unnecessary_outputs": False,
    "stop_on_first_crash": False,
    "stop_on_first_rerun": False,
    "use_relative_paths": False,
    "write_provenance": False,
}


@contextmanager
def override_nipype_config() -> Iterator[None]:
    """Import nipype, and set the options that our nodes depend on, until the block ends."""
    try:
        from nipype import config  # Slow to import.
    except (configparser.Error, ValueError) as error:
        raise UsageError(
            f"nipype cannot read its configuration ({' '.join(str(error).split())}). Correct "
            "nipype.cfg in the working directory, in ~/.nipype or in NIPYPE_CONFIG_DIR."
        ) from None
    options = {("execution", name): value for name, value in EXECUTION_OPTIONS.items()}
    options["monitoring", "enabled"] = False
    previous = {key: config.get(*key) for key in options}
    was_monitoring, config.resource_monitor = config.resource_monitor, False
    for key, value in options.items():
        config.set(*key, str(value).lower())
    try:
        yield
    finally:
        for key, value in previous.items():
            config.set(*key, value)
        config.resource_monitor = was_monitoring
