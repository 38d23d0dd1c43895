"""The outputs of the brain-state analysis."""

from bidsapp.io.output_specs import OutputSpec
from bidsapp.workflows.cohort.outputs import PAIRED_TEST_COLUMNS
from bidsapp.workflows.participant.outputs import CORRELATION, RUN_COLUMNS, SUBJECT_COLUMN

_TASK_PREFIX = "group/task-{task}_atlas-{atlas}"
STATES = OutputSpec(
    "states",
    "{scan}_atlas-{atlas}_desc-{model}_states.tsv",
    "The state of every input volume; n/a for dummy and censored ones. The probability_<state> "
    "columns are calibrated probabilities for the decoder, posteriors for hmm, and memberships "
    "for the others. Conditions names the training condition that each state stands for.",
    {
        "time": "The volume's time in seconds.",
        "state": "Its condition for the decoder, and else its cluster, from 1.",
    },
)
SEGMENTS = OutputSpec(
    "segments",
    "{scan}_atlas-{atlas}_desc-{model}_events.tsv",
    "The detected states as segments.",
    {
        "onset": "Seconds, in stimulus time: the haemodynamic lag is removed.",
        "duration": "Seconds.",
        "trial_type": "The state.",
    },
)
ATTENTION = OutputSpec(
    "attention",
    "{scan}_atlas-{atlas}_label-{label}_desc-attention_relmat.tsv",
    "The attention on each edge during one state, from 0 to 1. By default it is the edge's term in "
    "the attended heads' responses, 0.5 for none, and the diagonal is the region's own signal. "
    "With the paper's preset it is the first layer's map.",
    CORRELATION.columns,
)
GROUP_ATTENTION = OutputSpec(
    "group_attention",
    _TASK_PREFIX + "_label-{label}_desc-attention_relmat.tsv",
    "The attention maps of one state, averaged over runs.",
    CORRELATION.columns,
)
ATTENTION_MAP = OutputSpec(
    "attention_map",
    _TASK_PREFIX + "_label-{label}_desc-attention_statmap{extension}",
    "Each region's share of one state's mean attention on the strongest tenth of the edges.",
)
ATTENTION_REGIONS = OutputSpec(
    "attention_regions",
    _TASK_PREFIX + "_desc-attention_regions.tsv",
    "Where each state's attention lies, by region.",
    {
        "state": "The condition.",
        "region": "The parcel.",
        "network": "Its network. Where none are known, module<n>: a cluster of the training "
        "runs' mean connectivity.",
        "share": "Its share of the attention on the strongest tenth of the edges.",
        "estimate": "Its attention, summed over its edges and itself, minus that in the other "
        "states. A network has the mean of its regions.",
        "ci_low": "The lower limit of its 95% confidence interval over subjects.",
        "ci_high": "The upper limit.",
    },
)
ATTENTION_NETWORKS = OutputSpec(
    "attention_networks",
    _TASK_PREFIX + "_desc-attention_networks.tsv",
    "Where each state's attention lies, by network.",
    {
        **{name: ATTENTION_REGIONS.columns[name] for name in ("state", "network", "share")},
        "share_by_size": "Its share of the regions: what even attention would give.",
        "n_regions": "Its covered regions.",
        **{name: ATTENTION_REGIONS.columns[name] for name in ("estimate", "ci_low", "ci_high")},
    },
)
ATTENTION_EDGE_CONTRAST = OutputSpec(
    "attention_edge_contrast",
    _TASK_PREFIX + "_label-{label}_desc-attentionContrast_relmat.tsv",
    "The attention in one state minus its mean over the other states, averaged over subjects.",
    CORRELATION.columns,
)
ATTENTION_EDGE_LIMIT = OutputSpec(
    "attention_edge_limit",
    _TASK_PREFIX + "_label-{label}_desc-attentionContrast{limit}_relmat.tsv",
    "A limit of the 95% confidence interval over subjects of one state's attention contrast.",
    CORRELATION.columns,
)
ATTENTION_CONTRAST_MAP = OutputSpec(
    "attention_contrast_map",
    _TASK_PREFIX + "_label-{label}_desc-attentionContrast_statmap{extension}",
    "Each region's attention in one state minus its mean over the other states.",
)
ATTENTION_RELIABILITY = OutputSpec(
    "attention_reliability",
    _TASK_PREFIX + "_desc-attention_reliability.tsv",
    "Whether each state's attention contrast replicates. Two networks are trained on separate "
    "halves of the training subjects, and each maps the runs of its own half.",
    {
        "state": "The condition.",
        "level": "edge, region or network.",
        "r": "The Pearson correlation between the two halves' contrasts.",
        "matched": "Whether each half's map correlates more with this state's in the other half "
        "than with any other state's.",
    },
)
STATE_ACTIVATION = OutputSpec(
    "state_activation",
    _TASK_PREFIX + "_label-{label}_desc-{model}_statmap{extension}",
    "Each region's signal in this state minus its mean over the other states, in SDs of a run.",
)
STATE_CONNECTIVITY = OutputSpec(
    "state_connectivity",
    _TASK_PREFIX + "_label-{label}_desc-{model}_relmat.tsv",
    "Pearson correlation in this state minus its mean over the other states.",
    CORRELATION.columns,
)
STATE_PATTERN = OutputSpec(
    "state_pattern",
    STATE_ACTIVATION.template,
    "Each region's mean in this state: for caps of the signal, in SDs of a run, and for leida of "
    "the leading eigenvector, which is positive where the phase opposes that of the majority.",
)
STATE_REGIONS = OutputSpec(
    "state_regions",
    _TASK_PREFIX + "_desc-{model}_regions.tsv",
    "Each state's map, by region.",
    {
        "state": "The state.",
        **{name: ATTENTION_REGIONS.columns[name] for name in ("region", "network")},
        "value": "Its value in the state's statmap.",
    },
)
STATE_NETWORKS = OutputSpec(
    "state_networks",
    _TASK_PREFIX + "_desc-{model}_networks.tsv",
    "Each state's network profile.",
    {
        **{name: STATE_REGIONS.columns[name] for name in ("state", "network")},
        "mean": "The mean of the state's statmap over its regions.",
        "n_regions": "Its covered regions.",
    },
)
STATES_METRICS = OutputSpec(
    "states_metrics",
    "group/states_metrics.tsv",
    "Scores of each held-out run.",
    {
        "model": "A model, or a baseline. untrained is the geometric network before training. "
        "The others never see the data: equal_cut divides the run into equal consecutive pieces, "
        "time_only gives the commonest state at each time in the training runs with like "
        "entities, and majority the commonest state overall.",
        **RUN_COLUMNS,
        "n_states": "The number of states or clusters.",
        "accuracy": "The share of volumes whose state is right. A cluster stands for the "
        "condition that training gave it.",
        "purity": "The share of volumes in their cluster's most frequent true state.",
        "ari": "The adjusted Rand index: 0 for random labels, 1 for perfect ones.",
        "boundary_f1": "F1 of the changes of state, matched one to one within 4 s, or one volume "
        "if that is longer.",
        "n_volumes": "The volumes scored.",
    },
)
STATES_ORDERS = OutputSpec(
    "states_orders",
    "group/states_orders.tsv",
    "Where the clock alone names the states: each supervised model trained again without one "
    "block order, and scored on the held-out runs that have that order.",
    {
        "model": "A model; time_only, the clock of the same training runs; or majority, the "
        "commonest true state of these volumes.",
        **RUN_COLUMNS,
        "volumes": "all, or differing for those whose state no trained order has at that time.",
        "accuracy": "The share of these volumes whose state is right.",
        "n_volumes": "Their number.",
    },
)
STATES_CONFUSION = OutputSpec(
    "states_confusion",
    "group/states_confusion.tsv",
    "The held-out volumes of all runs, by their true and their found condition.",
    {
        "model": "A model or a baseline, as in the states metrics.",
        "task": "The task.",
        "true": "The condition in the events.",
        "found": "The condition that the found state stands for; n/a if it stands for none.",
        "n_volumes": "Their number.",
    },
)
STATES_TESTS = OutputSpec(
    "states_tests",
    "group/states_tests.tsv",
    "Two-sided paired t-tests over held-out subjects, whose runs are averaged first.",
    PAIRED_TEST_COLUMNS,
)
DYNAMICS = OutputSpec(
    "dynamics",
    "group/dynamics.tsv",
    "How each run moves between each model's states. Counts are of uncensored volumes. "
    "transitions_to_<state> counts the changes from the row's state to that one.",
    {
        "model": "The state model.",
        **RUN_COLUMNS,
        "model_task": "The task that the model was trained on; several are joined by +.",
        "fold": "With --cv, the fold whose model labelled the run.",
        "in_sample": "Whether the model was trained on this subject.",
        "supervised": "Whether the model learnt from events. Its in-sample labels are then tidier "
        "than held-out ones, so never test or plot the two together.",
        "state": "The state, as in the run's states table.",
        "condition": "The training condition that it stands for.",
        "occupancy": "Its share of the run's labelled volumes.",
        "dwell_time": "The mean length of a visit in seconds, corrected for censoring; n/a without "
        "a visit.",
        "visits": "The number of visits.",
        "transitions": "The number of changes from it to any other state.",
    },
)
_MEASURE_COLUMNS = {
    "measure": "occupancy, as a fraction of the labelled volumes; dwell_time, in seconds; "
    "visit_rate, in entries per minute; or transition_probability, per volume. The last three "
    "count only adjacent volumes that were both kept.",
    "state": "The state, or for a transition 'from -> to'.",
}
_TEST_COLUMNS = {
    "ci_low": "The lower end of its 95% confidence interval, which is robust to unequal variances, "
    "clustered by family, and not corrected.",
    "ci_high": "The upper end.",
    "n": "The subjects that the estimate compares.",
    "p": "The two-sided permutation p-value; n/a if the measure does not vary.",
}
_EFFECT_COLUMNS = {
    "task": "The task of the runs. For the effect task, the tasks, joined by +.",
    "model": "The state model.",
    "effect": "The name given to --effect.",
}
DYNAMICS_TESTS = OutputSpec(
    "dynamics_tests",
    "group/dynamics_tests.tsv",
    "Permutation tests of each --effect on the dynamics, with subjects as the units.",
    {
        **_EFFECT_COLUMNS,
        "term": "'b - a' for the difference between two levels, or the effect's name for a slope.",
        **_MEASURE_COLUMNS,
        "estimate": "That difference, or the change per unit, adjusted for the covariates.",
        **_TEST_COLUMNS,
        "p_corrected": "That p-value, corrected by the maximum statistic over all terms, measures "
        "and states of this task, model and effect.",
        "mean": "The measure at level b, or for a slope in all subjects, without adjustment. Dwell "
        "times and transition probabilities are ratios of the subjects' mean rates.",
        "mean_reference": "The same at level a.",
    },
)
DYNAMICS_SUBJECTS = OutputSpec(
    "dynamics_subjects",
    "group/dynamics_subjects.tsv",
    "Each subject's measures in the tests of --effect, from the pooled counts of their runs.",
    {
        **_EFFECT_COLUMNS,
        **SUBJECT_COLUMN,
        "level": "The subject's group or score, or the session or task of the runs.",
        **_MEASURE_COLUMNS,
        "value": "The measure; n/a for the dwell time of a state that is never left, and for the "
        "transitions from one that is never visited.",
    },
)
RELIABILITY = OutputSpec(
    "reliability",
    _TASK_PREFIX + "_desc-{model}_reliability.tsv",
    "Each measure's retest reliability, and its test against phase-randomised surrogates of each "
    "run's longest uncensored segment. Either is n/a with fewer than three subjects.",
    {
        "run_task": "The task of the runs.",  # pybids would take "task" for the file's entity.
        **_MEASURE_COLUMNS,
        "icc": "ICC(1, 1) over a subject's runs of the task, in all sessions.",
        "n_retest": "The subjects with two or more runs.",
        "mean": "The measure in the data.",
        "mean_null": "The measure in the surrogates.",
        "estimate": "Their difference.",
        **_TEST_COLUMNS,
        "p_corrected": "That p-value, corrected over the task's measures and states.",
    },
)
