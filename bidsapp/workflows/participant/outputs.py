"""The participant level's outputs."""

from dataclasses import replace

from bidsapp.io.output_specs import OutputSpec


def get_atlas_specs(is_cifti: bool) -> tuple[OutputSpec, OutputSpec]:
    """Return the specs of an atlas's image and table, on grayordinates if ``is_cifti``.

    Their file names differ, as an atlas of one name may exist on both voxels and grayordinates.
    """
    return (SURFACE_ATLAS_IMAGE, SURFACE_ATLAS_TABLE) if is_cifti else (ATLAS_IMAGE, ATLAS_TABLE)


ATLAS_IMAGE = OutputSpec(
    "atlas_image", "atlas-{atlas}_dseg.nii.gz", "The atlas. Its values are the table's index."
)
ATLAS_TABLE = OutputSpec(
    "atlas_table",
    "atlas-{atlas}_dseg.tsv",
    "The parcels of the atlas.",
    {
        "index": "The parcel's place among the time series' columns, from 1.",
        "name": "The name of its column.",
        "hemisphere": "L or R.",
        "network": "Its network, from the parcel table.",
        **{axis: f"Its centroid's {axis}, in mm." for axis in "xyz"},
    },
)
SURFACE_ATLAS_IMAGE = replace(ATLAS_IMAGE, template="atlas-{atlas}_space-fsLR_dseg.dlabel.nii")
SURFACE_ATLAS_TABLE = replace(ATLAS_TABLE, template="atlas-{atlas}_space-fsLR_dseg.tsv")
AROMA_METRICS = OutputSpec(
    "aroma_metrics",
    "{scan}_desc-aroma_metrics.tsv",
    "ICA-AROMA's features and verdict for each independent component.",
    {
        "component": "Its column in the mixing table, and its map in the image, from 1.",
        "motion_correlation": "The largest absolute correlation with the motion model.",
        "edge_fraction": "The share of its thresholded |z| at the brain's edge or outside.",
        "high_frequency_content": "Where its power reaches half, from 0.01 Hz (0) to Nyquist (1).",
        "csf_fraction": "The share of its thresholded |z| in cerebrospinal fluid.",
        "label": "noise or signal. To overrule it, edit it and run the participant level again.",
        "reason": "The criteria that made it noise: motion_edge, high_frequency, csf. "
        "edited marks a label that you changed.",
    },
)
ICA_MIXING = OutputSpec(
    "ica_mixing",
    "{scan}_desc-ica_mixing.tsv",
    "A column per independent component: its time course at unit variance, without dummy scans.",
)
ICA_COMPONENTS = OutputSpec(
    "ica_components",
    "{scan}_desc-ica_components{extension}",
    "A map per independent component: its z-map, zero where the mixture model finds it null.",
)
DENOISED = OutputSpec(
    "denoised",
    "{scan}_desc-denoised_bold{extension}",
    "The run, cleaned like the parcel time series. No dummy scans; censored volumes are zero.",
)
TIMESERIES = OutputSpec(
    "timeseries",
    "{scan}_atlas-{atlas}_stat-mean_timeseries.tsv",
    "A column per parcel: its cleaned mean signal in the input's units, without dummy scans. "
    "Uncovered parcels and censored volumes are n/a.",
)
BROADBAND = OutputSpec(
    "broadband",
    "{scan}_atlas-{atlas}_stat-mean_desc-broadband_timeseries.tsv",
    "A column per parcel: its denoised and detrended mean signal, with neither a band-pass nor "
    "tissue regression by this app. Uncovered parcels and censored volumes are n/a.",
)
CORRELATION = OutputSpec(
    "correlation",
    "{scan}_atlas-{atlas}_stat-pearsoncorrelation_relmat.tsv",
    "Pearson correlation between the cleaned parcel time series, a row and a column per parcel.",
    {"Node": "The row's parcel."},
)
QUALITY = OutputSpec(
    "quality",
    "{scan}_desc-quality_metrics.tsv",
    "Motion, coverage and the degrees of freedom of the cleaned time series.",
    {
        "n_dummies": "Volumes dropped at the start.",
        "mean_fd": "Mean framewise displacement in mm.",
        "max_fd": "Largest framewise displacement in mm.",
        "n_components": "Independent components.",
        "n_noise_components": "Those labelled noise. Non-aggressive removal is not charged below.",
        "n_parcels": "Parcels in the atlas.",
        "n_parcels_covered": "Those with a time series.",
        "mean_coverage": "The share of a parcel that the run covers, averaged over parcels.",
        "dof_volumes": "Volumes after the dummy scans.",
        "dof_censored": "Lost to censoring.",
        "dof_filter": "Lost to the band-pass or, without one, to detrending.",
        "dof_confounds": "Lost to confound regressors.",
        "dof_aggressive_components": "Lost to aggressively removed components.",
        "dof_left": "The degrees of freedom that remain.",
        "mean_correlation": "Between the cleaned parcel series. Global artefacts raise it.",
    },
)
CARPET = OutputSpec(
    "carpet",
    "{scan}_atlas-{atlas}_desc-quality_carpet.npz",
    "For the report: up to 300 locations in SDs, as input, broadband and cleaned; each volume's "
    "time, displacement and whether it is kept; and each parcel's coverage.",
)
REST_SUMMARY = OutputSpec(
    "rest_summary",
    "{scan}{on_atlas}_desc-rest_summary.npz",
    "The standardised broadband run or, if it is longer than the rank, its principal maps scaled "
    "by their singular values.",
)
ESTIMATES = OutputSpec(
    "estimates",
    "{scan}{on_atlas}_desc-contrasts_estimates.npz",
    "The effect and variance of each contrast in this run.",
)
OBSERVED_MAP = OutputSpec(
    "observed_map",
    "{scan}{on_atlas}_contrast-{contrast}_stat-z_statmap{extension}",
    "The observed z-map, by inverse-variance fixed effects over runs.",
)

SUBJECT_COLUMN = {"subject": "The subject, as sub-<label>."}
RUN_COLUMNS = {**SUBJECT_COLUMN, "task": "The task.", "run": "The run's entities."}
