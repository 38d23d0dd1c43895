"""The examples in the README and in ``docs`` work, and their links resolve."""

import re
import runpy
import shlex
from itertools import takewhile

import pytest
import yaml

from bidsapp import __version__
from bidsapp.cli.arguments import parse_arguments
from bidsapp.io.plugin_file import read_plugin
from bidsapp.registry import STATE_MODELS
from tests.helpers import QUICK, ROOT, find_single_file, read_tsv, write_time_series_dataset

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def find_commands(page):
    lines = "".join(find_code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [tokens for line in lines if (tokens := shlex.split(line, comments=True))]


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md"])
def test_documented_commands_run(app, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    for name, subjects in {"BIDS_DIR study": range(1, 5), "NEW_BIDS_DIR patients": [9]}.items():
        for directory in name.split():
            write_time_series_dataset(tmp_path / directory, subjects)
    for program, *arguments in find_commands(ROOT / page):
        if program == "statecast":
            assert app(*arguments, *QUICK) == (0, []), arguments
    assert find_single_file(tmp_path, "sub-09*house*stack_statmap.tsv")


def test_container_arguments_and_plugin_file_parse(tmp_path):
    calls = [tokens for page in PAGES for tokens in find_commands(page) if tokens[1:2] == ["run"]]
    assert len(calls) >= 4
    for tokens in calls:
        start = next(n for n, token in enumerate(tokens) if token in ("statecast", "statecast.sif"))
        arguments = takewhile(lambda token: token != ">", tokens[start + 1 :])
        assert parse_arguments(list(arguments))[0] == "participant"
    (tmp_path / "plugin.yml").write_text(*find_code_blocks(ROOT / "docs/clusters.md", "yaml"))
    assert read_plugin(tmp_path / "plugin.yml").is_remote


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")  # Spares the start of workers.
    write_time_series_dataset(tmp_path / "study")
    results = []
    for index, code in enumerate(find_code_blocks(ROOT / "docs/python.md", "python")):
        (path := tmp_path / f"example{index}.py").write_text(code)
        results.append(runpy.run_path(str(path)))
    app_example, states, maps, stored, _ = results
    assert ("decoder" in set(app_example["scores"].model), len(app_example["series"])) == (True, 2)
    assert states["accuracy"] > 0.95
    assert states["dynamics"].visits.tolist() == [1, 1, 1]
    assert states["fold_accuracies"].min() > 0.95
    assert set(stored["labels"]) == {"baseline", "face_up", "house"}
    assert len(list(tmp_path.glob("applied/*/func/*blocks*hmm_states.tsv"))) == 6
    means = maps["scores"].groupby("model").correlation.mean()
    assert means["stack"] > means["group_mean"] + 0.02
    assert set(read_tsv(tmp_path / "scores.tsv").model) == {"glm", "group_mean"}
    assert len((tmp_path / "matrices.txt").read_text().splitlines()) == 12


def test_example_model_needs_one_module_and_one_registry_line(app, tmp_path, monkeypatch):
    (tmp_path / "peaks.py").write_text(*find_code_blocks(ROOT / "docs/contributing.md", "python"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(STATE_MODELS, "peaks", "peaks:PeakSpec")
    dataset, output = write_time_series_dataset(tmp_path / "study", range(1, 5)), tmp_path / "out"
    options = ("--analysis", "states", "--state-model", "peaks")
    assert app(dataset, output, "participant", "-t", "blocks") == (0, [])
    assert app(dataset, output, "group", "-t", "blocks", *options, reports=True) == (0, [])
    assert "peaks" in set(read_tsv(output / "group/states_metrics.tsv").model)
    assert "the sign of the global signal" in (output / "group.html").read_text()
    applied = tmp_path / "applied"
    assert app(dataset, applied, "participant", "--model", output / "group/models") == (0, [])
    assert len(list(applied.rglob("*desc-peaks_states.tsv"))) == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_citation_has_current_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__
