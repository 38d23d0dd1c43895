"""Imported only by the fork server, to load the modules that every worker needs once.

Nothing here may start a thread, so torch, numba and scikit-learn load in the workers.
"""

import configparser
import gc
import importlib
import signal
from contextlib import suppress

signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process reports interrupts.
gc.disable()
for module in ("workflows.levels", "workflows.dry_run", "engine.local_plugin"):
    with suppress(configparser.Error, ValueError):  # The parent reports an invalid nipype.cfg.
        importlib.import_module(f"bidsapp.{module}")
gc.freeze()
gc.enable()
