"""Job graphs, cached by job records and scheduled by nipype. This package is domain-neutral."""

import os

# nipype reads this as it is imported, and would otherwise contact its telemetry server.
os.environ.setdefault("NIPYPE_NO_ET", "1")
