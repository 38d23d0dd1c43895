"""Writing a simulated dataset and its ground truth in one of the supported input layouts."""

from pathlib import Path

from bidsapp.errors import UsageError
from bidsapp.simulate.fmriprep_layout import write_fmriprep
from bidsapp.simulate.hcp_layout import write_hcp
from bidsapp.simulate.options import SimulationOptions


def write_dataset(root: Path, options: SimulationOptions) -> None:
    """Write the dataset that ``options`` describes to the directory ``root``.

    A subject's data do not depend on the subject count. Raises ``UsageError`` if ``root`` is a file
    or is not empty, or if ``options`` conflict.
    """
    if root.is_file() or any(root.glob("*")):
        raise UsageError(
            f"{root} is not empty. Choose a new directory, so that nothing is overwritten."
        )
    if options.fix and options.layout != "hcp":
        raise UsageError(f"--fix adds HCP's cleaned runs. Pass --layout hcp, not {options.layout}.")
    if options.layout == "raw":
        if options.cifti:
            raise UsageError("--cifti adds preprocessed runs. Pass another --layout than raw.")
        from bidsapp.simulate.raw_layout import write_raw  # Imports numba.

        return write_raw(root, options)
    (write_hcp if options.layout == "hcp" else write_fmriprep)(root, options)
