"""Variants of events files that occur in public datasets."""

import os
import subprocess

import numpy as np
import pytest

from tests.helpers import (
    EVENTS,
    FIRST_SUBJECT,
    QUICK,
    build_command,
    find_single_file,
    read_sidecar,
    read_tsv,
)

HEADER = "onset\tduration\ttrial_type\n"


@pytest.fixture
def compute_maps(app, time_series, tmp_path):
    """A function from an events file's text to the first subject's z-maps by condition."""

    def compute(text, *options):
        find_single_file(time_series / "sub-01", "*events.tsv").write_text(text)
        output_dir = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        assert app(time_series, output_dir, "participant", *FIRST_SUBJECT, *options) == (0, [])
        paths = output_dir.rglob("*statmap.tsv")
        return {read_sidecar(path)["Contrast"]: read_tsv(path).to_numpy()[0] for path in paths}

    return compute


@pytest.mark.parametrize(
    "text",
    [
        EVENTS.replace(HEADER, "Onset\tDURATION\tTrial Type\n"),
        EVENTS.replace("\thouse", "\thouse\u00a0").replace("\t70", "\t\u00a070"),
        EVENTS + "n/a\tn/a\thouse\n",
        EVENTS + "140\tn/a\tn/a\n",
        'onset\tduration\ttrial_type\ttext\n20\t70\tface_up\t"Up, she said\n'
        '130\t60\thouse\t5" wide\n220\t60\tface_up\tend"\n',
    ],
    ids=["header case", "no-break spaces", "untimed trial", "log rows", "quotation marks"],
)
def test_formatting_variants_give_identical_maps(compute_maps, text):
    np.testing.assert_equal(compute_maps(text), compute_maps(EVENTS))


@pytest.mark.parametrize("names", [("NA", "nan"), ("CS+", "CS-"), ("-1", "1"), ("=A1", "N/A")])
def test_arbitrary_condition_names_are_accepted(compute_maps, names):
    expected = compute_maps(EVENTS)
    actual = compute_maps(EVENTS.replace("face_up", names[0]).replace("house", names[1]))
    assert set(actual) == set(names)
    np.testing.assert_allclose(actual[names[0]], expected["face_up"], atol=1e-4)
    np.testing.assert_allclose(actual[names[1]], expected["house"], atol=1e-4)


def test_non_ascii_condition_works_in_the_c_locale(time_series, tmp_path):
    find_single_file(time_series / "sub-01", "*events.tsv").write_text(
        EVENTS.replace("house", "Zoë")
    )
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    command = build_command(
        time_series, tmp_path / "out", "participant", *FIRST_SUBJECT, "--no-reports"
    )
    subprocess.run(command, env=environment, check=True)
    assert read_sidecar(find_single_file(tmp_path / "out", "*Zoe*statmap.tsv"))["Contrast"] == "Zoë"


def test_events_without_trial_type_form_one_condition(compute_maps):
    expected = compute_maps(HEADER + "20\t70\tevent\n220\t60\tevent\n")
    np.testing.assert_equal(compute_maps("onset\tduration\n20\t70\n220\t60\n"), expected)
    assert expected["event"][:4].min() > 5


def test_header_only_file_is_treated_as_missing(app, compute_maps):
    assert compute_maps(HEADER) == {}
    assert "lists no event" in app.log


@pytest.mark.parametrize("quote", "'\"`")
def test_contrast_accepts_quoted_conditions(compute_maps, quote):
    expected = compute_maps(EVENTS, "--contrast", "d=face_up - house")
    text = EVENTS.replace("house", "old house")
    actual = compute_maps(text, "--contrast", f"d=face_up - {quote}old house{quote}")
    np.testing.assert_equal(list(actual.values()), list(expected.values()))


@pytest.mark.parametrize(
    ("rows", "fragment"),
    [
        ("20000\t70000\ta\n220000\t60000\ta\n", "not in milliseconds"),
        ("20\t70000\ta\n220\t60000\ta\n", "not in milliseconds"),
        ("10\t35\ta\n65\t30\tb\n110\t30\ta\n", "count volumes"),
        ("".join(f"{i / 10}\t1\tc{i}\n" for i in range(1001)), "the limit is 1000"),
    ],
    ids=["milliseconds", "durations in milliseconds", "volumes", "conditions"],
)
def test_invalid_events_are_reported(app, time_series, tmp_path, rows, fragment):
    (path := find_single_file(time_series / "sub-01", "*events.tsv")).write_text(HEADER + rows)
    exit_code, (message,) = app(time_series, tmp_path / "out", "participant", *FIRST_SUBJECT)
    assert (exit_code, fragment in message, path.name in message) == (65, True, True)
    assert find_single_file(tmp_path / "out", "*rest*stat-mean_timeseries.tsv")


def test_spreadsheet_formula_is_escaped_in_state_tables(app, time_series, tmp_path):
    for path in time_series.rglob("*events.tsv"):
        path.write_text(EVENTS.replace("house", "=1+1"))
    dirs, model = (time_series, output_dir := tmp_path / "out"), ("--state-model", "decoder")
    assert app(*dirs, "participant") == (0, [])
    assert app(*dirs, "group", "--analysis", "states", *model, *QUICK, reports=True) == (0, [])
    cells = {cell for path in output_dir.rglob("*.tsv") for cell in path.read_text().split()}
    assert [cell for cell in cells if cell.startswith("=")] == []
    assert "'=1+1" in cells
