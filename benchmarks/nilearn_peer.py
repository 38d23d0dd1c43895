"""Baselines for the participant level, written with nilearn.

``denoise_run`` does less than statecast: no order estimate, component labels or rest summary.
``fit_glm`` does no denoising at all.
"""

import json
import sys
from pathlib import Path

import pandas as pd

MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


class Run:
    """The files, confounds and repetition time of the first run of ``task`` in ``bids``."""

    def __init__(self, bids: Path, task: str) -> None:
        self.bold, self.mask, table, sidecar = (
            next((bids / "derivatives").rglob(f"*task-{task}*{suffix}"))
            for suffix in ("bold.nii.gz", "mask.nii.gz", "timeseries.tsv", "preproc_bold.json")
        )
        self.confounds = pd.read_csv(table, sep="\t")
        self.repetition_time = json.loads(sidecar.read_text())["RepetitionTime"]


def denoise_run(bids: Path, output_directory: Path) -> None:
    """Run ICA on the rest run in ``bids``, and write its parcel series to ``output_directory``."""
    from nilearn.maskers import NiftiLabelsMasker, NiftiMasker
    from sklearn.decomposition import FastICA

    run = Run(bids, "rest")
    smoother = NiftiMasker(run.mask, smoothing_fwhm=6, standardize="zscore_sample")
    FastICA(40, random_state=0).fit(smoother.fit_transform(run.bold).T)
    band = {"high_pass": 0.009, "low_pass": 0.08, "t_r": run.repetition_time}
    atlas = output_directory / "atlas-builtin_dseg.nii.gz"
    masker = NiftiLabelsMasker(atlas, detrend=True, standardize=None, **band)
    confounds = run.confounds[[*MOTION, "csf", "white_matter"]]
    series = masker.fit_transform(run.bold, confounds=confounds)
    pd.DataFrame(series).to_csv(output_directory / "timeseries.tsv", sep="\t", index=False)


def fit_glm(bids: Path, output_directory: Path) -> None:
    """Fit the task run in ``bids``, and write each condition's z-map to ``output_directory``."""
    from nilearn.glm.first_level import FirstLevelModel

    run, events = Run(bids, "blocks"), pd.read_csv(next(bids.rglob("*events.tsv")), sep="\t")
    model = FirstLevelModel(t_r=run.repetition_time, slice_time_ref=0.5, mask_img=run.mask)
    model.fit(run.bold, events, run.confounds[MOTION])
    for condition in set(events.trial_type):
        model.compute_contrast(condition).to_filename(output_directory / f"{condition}.nii.gz")


def clean_series(bids: Path, output_directory: Path) -> None:
    """Write the filtered series of ``bids``, and their correlations, to ``output_directory``."""
    from nilearn.signal import clean

    for path in bids.rglob("*_timeseries.tsv"):
        table = pd.read_csv(path, sep="\t")
        table[:] = clean(table.to_numpy(), standardize=None, high_pass=0.009, low_pass=0.08, t_r=2)
        for name, result in {"clean": table, "relmat": table.corr()}.items():
            result.to_csv(output_directory / f"{name}_{path.name}", sep="\t", index=False)


def plot_report(bids: Path, output_directory: Path) -> None:
    """Plot a carpet of the rest run in ``bids``, and the components in ``output_directory``."""
    from nilearn import image, plotting

    run = Run(bids, "rest")
    plotting.plot_carpet(
        run.bold, run.mask, t_r=run.repetition_time, output_file=output_directory / "carpet.png"
    )
    for component in image.iter_img(next(output_directory.rglob("*task-rest*components.nii.gz"))):
        plotting.plot_stat_map(
            component, display_mode="z", output_file=output_directory / "component.png"
        )


SCRIPTS = {"denoise": denoise_run, "glm": fit_glm, "series": clean_series, "report": plot_report}

if __name__ == "__main__":
    SCRIPTS[sys.argv[1]](*map(Path, sys.argv[2:]))
