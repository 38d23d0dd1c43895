"""The step that estimates a raw run's motion and registration, and writes its mask and confounds.

``process_run`` then reads the raw image through these transforms, so no 4D file is needed.
"""

from functools import partial

from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.io import layout
from bidsapp.io.datasets.records import Run
from bidsapp.settings import Settings
from bidsapp.workflows.participant import raw_outputs
from bidsapp.workflows.participant.raw_steps import RegistrationStep, check_registration
from bidsapp.workflows.participant.records import Registration, RegistrationMetadata

STEP = "preprocess"


def preprocess_run(
    dataset: OutputDataset, run: Run, settings: Settings, anatomy: Registration | None
) -> Step[RegistrationMetadata]:
    """Declare the step that preprocesses the raw ``run`` into ``dataset`` under ``settings``.

    ``anatomy`` is the record of the subject's T1w. Without one, the BOLD reference is registered to
    the template directly.
    """

    def declare_step() -> Step[RegistrationMetadata]:
        assert run.raw_files
        inputs = [echo.path for echo in run.raw_files.echoes]
        inputs += filter(None, [run.raw_files.sbref, *run.sidecars])
        if anatomy:
            check_registration(anatomy)
            inputs += map(anatomy.get_path, (raw_outputs.CORRECTED_T1W, raw_outputs.WARP))
        job_settings = {
            "dummy_scans": settings.preprocessing.dummy_scans,
            "write_preprocessed": settings.write_preprocessed,
            "has_field_maps": run.raw_files.has_field_maps,
        }
        fields = {"source": layout.format_scan_prefix(run.entities, None), "moving": "boldref"}
        job = DerivativeJob(dataset, STEP, run.entities, job_settings, inputs, **fields)
        compute = partial(_write_outputs, job, run, settings, anatomy)
        return JobStep(job, compute, RegistrationMetadata)

    return RegistrationStep(dataset, declare_step, settings.resources.stage)


def _write_outputs(
    job: DerivativeJob, run: Run, settings: Settings, anatomy: Registration | None
) -> RegistrationMetadata:
    from bidsapp.workflows.participant.raw_pipeline import write_run_outputs  # Imports numba.

    validity_key = job.compute_validity_key(["write_preprocessed"])
    job.retain_outputs(raw_outputs.PREPROCESSED.role, validity_key)
    return write_run_outputs(job, run, settings, anatomy)
