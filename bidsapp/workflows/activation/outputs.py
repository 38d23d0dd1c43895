"""The outputs of the rest-to-task analysis."""

from bidsapp.io.output_specs import OutputSpec
from bidsapp.workflows.cohort.outputs import PAIRED_TEST_COLUMNS
from bidsapp.workflows.participant.outputs import SUBJECT_COLUMN

PREDICTED_MAP = OutputSpec(
    "predicted_map",
    "{scan}{on_atlas}_contrast-{contrast}_stat-{stat}_desc-{model}_statmap{extension}",
    "The task map predicted from the subject's rest data.",
)
_COMPANION_TEMPLATE = PREDICTED_MAP.template.replace("{model}", "{model}%s")
LOWER_MAP = OutputSpec(
    "lower_map",
    _COMPANION_TEMPLATE % "Lower",
    "The lower limit of the 90% prediction interval of the subject's observed map.",
)
UPPER_MAP = OutputSpec(
    "upper_map",
    _COMPANION_TEMPLATE % "Upper",
    "The upper limit of the 90% prediction interval of the subject's observed map.",
)
DEVIATION_MAP = OutputSpec(
    "deviation_map",
    _COMPANION_TEMPLATE % "Deviation",
    "The predicted task map minus the training subjects' mean map.",
)
BASIS = OutputSpec(
    "basis", "{home}/desc-rest_basis.npz", "The group's independent maps, and their space."
)
BASIS_MAPS = OutputSpec(
    "basis_maps",
    "{home}/desc-rest_components{extension}",
    "The networks of each hemisphere in the training subjects' rest, then the subcortical parts.",
)
_MAP_COLUMNS = {"task": "The task.", "contrast": "The contrast."}
_COMPARISON_COLUMNS = {
    **_MAP_COLUMNS,
    "contrast": "The contrast; n/a for each subject's mean over all contrasts.",
    "score": "The column of the activation metrics.",
}
_MAP_PREFIX = "{home}/task-{task}{on_atlas}_contrast-{contrast}"
FEATURES = OutputSpec(
    "features",
    "{home}/features/sub-{subject}_desc-rest_features.npz",
    "The subject's connectivity features, amplitude and principal maps, in the basis's space.",
)
ALIGNED_MAPS = OutputSpec(
    "aligned_maps",
    "{home}/features/sub-{subject}_desc-observed_maps.npz",
    "The subject's observed maps in the basis's space, numbered as the targets are.",
)
RELIABILITY = OutputSpec(
    "reliability",
    _MAP_PREFIX + "_stat-rsquared_desc-stack_reliability{extension}",
    "The share of the squared error of stack's mean map that rest data remove at each location, in "
    "training subjects whom an inner fold held out. At zero or less, nothing individual is known.",
)
ERROR = OutputSpec(
    "error",
    _MAP_PREFIX + "_stat-rmse_desc-stack_reliability{extension}",
    "The root mean square error of stack in the map's units, in training subjects whom an inner "
    "fold held out. It includes the noise of the observed maps.",
)
SEARCH = OutputSpec(
    "search",
    "{home}/desc-{model}_search.tsv",
    "The hyperparameter search. Each parameter is tried with the chosen values of those above it.",
    {
        "parameter": "The estimator's keyword.",
        "value": "The value tried.",
        "rmse": "The error in a fifth of the search's subjects, in SDs of a map.",
        "chosen": "Whether the model uses it.",
    },
)
ACTIVATION_METRICS = OutputSpec(
    "activation_metrics",
    "group/activation_metrics.tsv",
    "Scores of each held-out subject's maps.",
    {
        "model": "A model, or the baseline group_mean: the training subjects' average map.",
        **SUBJECT_COLUMN,
        **_MAP_COLUMNS,
        "correlation": "Pearson r between the predicted and the observed map.",
        "identification": "1 if the observed map is closest to the subject's own prediction.",
        "identification_reverse": "1 if the prediction is closest to the subject's observed map.",
        "n_subjects": "The subjects to choose among. Chance is one over this; ties are shared.",
        "diagonality": "The observed map's r with its own prediction, minus that with the others'.",
        "dice": "The overlap of the maps, each above the median of its mixture's positive gamma.",
        "dice_auc": "The area under Dice for the highest 5% to 50% of each map, scaled to 0-1.",
        "interval_coverage": "The fraction of the observed map within the 90% prediction interval.",
    },
)
ACTIVATION_MATRICES = OutputSpec(
    "activation_matrices",
    "{home}/activation_matrices.tsv",
    "Correlations between held-out subjects: a row per observed map, and a column sub-<label> per "
    "predicted map, over the locations that all of them have.",
    {
        "model": "The model.",
        "subject": "Whose observed map it is.",
        **_MAP_COLUMNS,
        "scale": "raw for Pearson r; normalised for z-scores by column, then by row.",
    },
)
ACTIVATION_TESTS = OutputSpec(
    "activation_tests",
    "group/activation_tests.tsv",
    "Two-sided paired t-tests over held-out subjects.",
    {
        **PAIRED_TEST_COLUMNS,
        **_COMPARISON_COLUMNS,
        "p_holm": "That after Holm's correction for the pairs of this contrast and score.",
        "p_bonferroni": "The same by Bonferroni's, as in the paper.",
        "n_higher": "The subjects in whom the model scores higher.",
    },
)
ACTIVATION_ANOVA = OutputSpec(
    "activation_anova",
    "group/activation_anova.tsv",
    "Repeated-measures ANOVA over held-out subjects, with the models and the baseline as levels.",
    {
        **_COMPARISON_COLUMNS,
        "n_subjects": "Those with a score for every level.",
        "df": "The degrees of freedom of the levels.",
        "df_error": "Those of the error.",
        "F": "The F statistic; n/a if the differences do not vary.",
        "p": "Its p-value.",
        "p_gg": "That after Greenhouse and Geisser's correction for non-sphericity.",
    },
)
ACTIVATION_CURVES = OutputSpec(
    "activation_curves",
    "group/activation_curves.tsv",
    "Held-out correlations of models with fewer training subjects, or other numbers of members.",
    {
        "model": "The model.",
        "curve": "What is varied: subjects, or averaged.",
        "n_training": "The subjects fitted to. The basis is always that of all training subjects.",
        "n_averaged": "The members of nn or forest.",
        **SUBJECT_COLUMN,
        **_MAP_COLUMNS,
        "correlation": ACTIVATION_METRICS.columns["correlation"],
        "group_mean_correlation": "The same for the mean map of those training subjects.",
    },
)
ACTIVATION_COVERAGE = OutputSpec(
    "activation_coverage",
    "group/activation_coverage.tsv",
    "What each subject brought to rest-to-task prediction.",
    {
        **SUBJECT_COLUMN,
        "n_rest_runs": "Their usable rest runs. Without one, the subject is left out.",
        "n_rest_volumes": "The uncensored volumes in them.",
        "rest_coverage": "The share of the networks' locations that they cover. Under 0.5, the "
        "subject is left out.",
        "map_coverage": "The least share of the model's space that one of their maps covers.",
        "missing_maps": "The maps that they lack, as task/contrast.",
    },
)
