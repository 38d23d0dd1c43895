"""A raw BIDS dataset with fMRIPrep-style derivatives."""

from pathlib import Path

import numpy as np

from bidsapp.core.progress import track_progress
from bidsapp.io import files, tables
from bidsapp.io.derivatives import get_sidecar_path
from bidsapp.io.entities import Entities, format_entities, get_func_directory
from bidsapp.simulate import bids_layout
from bidsapp.simulate.options import SimulationOptions
from bidsapp.simulate.simulator import Simulator

SPACE = "MNI152NLin2009cAsym"
FMRIPREP_DIRECTORY = Path("derivatives", "fmriprep")


def write_fmriprep(root: Path, options: SimulationOptions) -> None:
    """Write the raw dataset and the derivatives that ``options`` describes to ``root``."""
    simulator, subjects = bids_layout.create_dataset(root, options)
    description = {"Name": "Simulated fMRIPrep output", "DatasetType": "derivative"}
    files.write_json(
        root / FMRIPREP_DIRECTORY / "dataset_description.json",
        description | bids_layout.PROVENANCE | {"DatasetLinks": {"raw": "../.."}},
    )
    for subject in track_progress("Simulating subjects", subjects):
        networks = simulator.draw_networks(subject)
        for entities in bids_layout.list_runs(subject, options):
            _write_run(simulator, entities, networks)


def _write_run(simulator: Simulator, entities: Entities, networks: np.ndarray) -> None:
    repetition_time = simulator.options.repetition_time
    start_time = repetition_time / 2
    name = get_func_directory(entities) / format_entities(entities)
    raw_prefix, prefix = simulator.root / name, simulator.root / FMRIPREP_DIRECTORY / name
    run = bids_layout.generate_run(simulator, entities, networks, start_time)
    timing = {
        "RepetitionTime": repetition_time,
        "SliceTimingCorrected": True,
        "StartTime": start_time,
    }
    bold_path = Path(f"{prefix}_space-{SPACE}_desc-preproc_bold.nii.gz")
    simulator.write_volume(bold_path, run.values)
    files.write_json(get_sidecar_path(bold_path), timing | {"SkullStripped": True})
    files.copy_file(bold_path, Path(f"{raw_prefix}_bold.nii.gz"))
    simulator.write_mask(Path(f"{prefix}_space-{SPACE}_desc-brain_mask.nii.gz"))
    tables.write_table(Path(f"{prefix}_desc-confounds_timeseries.tsv"), run.confounds)
    if simulator.options.cifti:
        cifti_path = Path(f"{prefix}_space-fsLR_den-91k_bold.dtseries.nii")
        simulator.write_cifti(cifti_path, run.values)
        files.write_json(get_sidecar_path(cifti_path), timing)
