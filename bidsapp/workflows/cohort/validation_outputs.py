"""The output of ``group --model``."""

from bidsapp.io.output_specs import OutputSpec

VALIDATION = OutputSpec(
    "validation",
    "group/validation.tsv",
    "The stored models that were applied to this dataset, in which nothing was trained.",
    {
        "model": "The model's name, followed by the task for a state model.",
        "task": "The task that a state model labelled; n/a for a rest-to-task model.",
        "directory": "The model directory.",
        "n_training_subjects": "The subjects that it was trained on, if it stores their number.",
        "n_subjects": "The subjects of this dataset that it was applied to.",
        "overlap": "checked if the model stores digests of its training runs, so that their "
        "subjects were left out, and else unknown.",
    },
)
