"""The workflow builders, embedded in another nipype workflow."""

import pytest
from nipype import Function, Node, Workflow

from bidsapp.settings import Selection, Settings, Training
from bidsapp.workflows.builders import group_workflow, participant_workflow
from tests.helpers import assert_same_outputs, find_single_file


def test_embedded_workflows_respect_dependencies_and_match_the_command_line(
    app, time_series, tmp_path
):
    def list_subjects(directory):
        return sorted(path.name for path in directory.glob("sub-*"))

    outer = Workflow("outer", str(tmp_path))
    upstream = Node(Function("directory", "subjects", list_subjects), "listing")
    upstream.inputs.directory = output_dir = tmp_path / "out"
    selection = Selection(participant_label=("01", "02", "03", "04"))
    settings = Settings(
        time_series, output_dir, selection, training=Training(analysis=("activation",), cv=2)
    )
    outer.connect(upstream, "subjects", participant_workflow(settings), "inputnode.after")
    (executed_node,) = (node for node in outer.run() if node.name == "listing")
    assert executed_node.result.outputs.subjects == []
    (group := group_workflow(settings)).base_dir = str(tmp_path)
    assert "fit_model_stack_fold-2" in group.list_node_names()
    group.run()
    for level in (["participant"], ["group", "--analysis", "activation", "--cv", 2]):
        level += ["--participant-label", *selection.participant_label]
        assert app(time_series, tmp_path / "cli", *level, reports=True) == (0, [])
    assert_same_outputs(output_dir, tmp_path / "cli")


@pytest.mark.parametrize("deferred", [False, True])
def test_job_error_fails_the_outer_workflow_after_other_jobs_complete(
    time_series, tmp_path, deferred
):
    find_single_file(time_series / "sub-01", "*rest*.tsv").write_text("")
    settings = Settings(time_series, tmp_path / "out", Selection(participant_label=("01", "02")))
    workflow = participant_workflow(settings, deferred=deferred)
    workflow.base_dir = workflow.config["execution"]["crashdump_dir"] = str(tmp_path)
    with pytest.raises(RuntimeError, match=r"sub-01_task-rest.* is empty"):
        workflow.run()
    assert find_single_file(tmp_path / "out", "sub-02*rest*relmat.tsv")
