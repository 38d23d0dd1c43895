"""The group level's outputs that belong to no single analysis."""

from bidsapp.io.output_specs import OutputSpec
from bidsapp.workflows.participant.outputs import QUALITY, RUN_COLUMNS, SUBJECT_COLUMN

SPLIT = OutputSpec(
    "split",
    "group/split.tsv",
    "Who was trained on and who was held out.",
    {
        **SUBJECT_COLUMN,
        "split": "train, test, or unused for a subject with no events and no task maps, who only "
        "helps to train the models of tasks without events, or whose runs are all excluded.",
        "fold": "With --cv, the fold that held the subject out.",
    },
)
EXCLUDED = OutputSpec(
    "excluded",
    "group/excluded.tsv",
    "Each run or subject that an analysis left out, and why.",
    {
        **RUN_COLUMNS,
        "run": "The run's entities; n/a for a whole subject, or all their runs of the task.",
        "analysis": "states, dynamics for the tests of --effect, activation, or all.",
        "reason": "Why.",
    },
)
MODEL_LIST = OutputSpec(
    "model_list",
    "group/models.tsv",
    "The models in group/models, including those that earlier calls left.",
    {
        "model": "Its directory.",
        "split": "current if it was trained on the split of split.tsv, and else earlier.",
        "n_training_subjects": "The subjects that it was trained on.",
        "n_now_held_out": "Those of them whom split.tsv holds out. Never score it on them.",
    },
)
GROUP_QUALITY = OutputSpec(
    "group_quality",
    "group/quality.tsv",
    "Every run's quality measures, as the group report shows them.",
    {
        **RUN_COLUMNS,
        **QUALITY.columns,
        "flags": "Why the run stands out: from a fixed limit, or from the other runs of its task.",
    },
)
PAIRED_TEST_COLUMNS = {
    "task": "The task.",
    "score": "The column of the states metrics.",
    "model": "A model.",
    "versus": "Another model, or a baseline.",
    "n_subjects": "The pairs.",
    "difference": "The mean of model minus versus.",
    "ci_low": "The lower end of its 95% confidence interval.",
    "ci_high": "The upper end.",
    "t": "The t statistic; n/a if the differences do not vary.",
    "p": "Its p-value.",
    "p_holm": "That after Holm's correction for the tests of this task and score.",
}
