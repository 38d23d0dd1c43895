"""When reports are written or removed, and what their text states."""

import re
import shutil

import pytest

from tests.helpers import EVENTS, FIRST_SUBJECT, NO_ICA, QUICK, REST_RUN, find_single_file


def read_cited_methods(output_dir):
    """Return the methods text, after asserting that its citations match the BibTeX file."""
    text, bib = (
        (output_dir / "logs" / f"CITATION.{extension}").read_text() for extension in ("md", "bib")
    )
    cited = {f"{name.lower()}{year}" for name, year in re.findall(r"(\w+) et al\. (\d+)", text)}
    assert set(re.findall(r"@article\{(\w+),", bib)) == cited
    return text


@pytest.mark.parametrize(
    ("options", "included", "omitted"),
    [
        (REST_RUN, ["non-aggressively", "0.009-0.08 Hz", "15 confounds"], ["z-maps", "censored"]),
        (
            (*FIRST_SUBJECT, *NO_ICA, "--no-bandpass", "--confounds", "24P", "--fd-thresh", 0.9),
            ["24 motion terms", "over 0.9 mm were censored", "z-maps"],
            ["AROMA", "Pruim", "Butterworth", "white-matter"],
        ),
    ],
)
def test_methods_describe_the_executed_steps(
    app, tiny_images, tmp_path, options, included, omitted
):
    assert app(tiny_images, tmp_path, "participant", *options) == (0, [])
    text = read_cited_methods(tmp_path)
    assert [fragment for fragment in included + omitted if fragment in text] == included


def test_methods_describe_the_latest_group_invocation(app, time_series, tmp_path):
    dirs = (time_series, output_dir := tmp_path / "out")
    assert app(*dirs, "participant") == app(*dirs, "group", *QUICK) == (0, [])
    text = read_cited_methods(output_dir)
    assert all(
        fragment in text
        for fragment in ("on 4 subjects, with 2 more", "Dan et al.", "windows of 12")
    )
    assert app(*dirs, "participant", *FIRST_SUBJECT) == (0, [])
    assert read_cited_methods(output_dir) == text
    assert app(*dirs, "group", "--state-model", "decoder", "--test-fraction", 0) == (0, [])
    text = read_cited_methods(output_dir)
    fragments = ("none was held out", "Dan et al.", "scored")
    assert [fragment in text for fragment in fragments] == [True, False, False]


def test_stale_page_is_removed_and_a_failed_run_still_gets_a_page(app, time_series, tmp_path):
    args, page = (
        (time_series, tmp_path / "out", "participant", *FIRST_SUBJECT),
        tmp_path / "out/sub-01.html",
    )
    assert app(*args, reports=True) == app(*args) == (0, [])
    assert "house" in page.read_text()
    find_single_file(time_series / "sub-01", "*events.tsv").write_text(
        EVENTS.replace("house", "car")
    )
    assert (app(*args), page.exists()) == ((0, []), False)
    find_single_file(time_series / "sub-01", "*rest*.tsv").write_text("")
    assert app(*args, reports=True)[0] == 65
    fragments = ("blocks, car", "is empty", "house")
    assert [fragment in page.read_text() for fragment in fragments] == [True, True, False]


def test_group_level_removes_only_pages_that_show_its_results(app, time_series, tmp_path):
    dirs = (time_series, output_dir := tmp_path / "out")
    page = output_dir / "sub-01.html"
    group = ("group", "--analysis", "activation", "--activation-model", "glm", "--test-label")
    assert (
        app(*dirs, "participant")
        == app(*dirs, "participant", *FIRST_SUBJECT, reports=True)
        == (0, [])
    )
    assert (app(*dirs, *group, "05"), page.exists()) == ((0, []), True)
    assert app(*dirs, "group", "--reports-only", *FIRST_SUBJECT, reports=True) == (0, [])
    assert app(*dirs, *group, "06") == (0, [])
    assert not list(output_dir.glob("*.html"))


def test_parcel_table_added_on_a_rerun_supplies_figure_coordinates(app, time_series, tmp_path):
    args = time_series, tmp_path / "out", "participant", *FIRST_SUBJECT, "-t", "blocks"
    assert app(*args, reports=True) == (0, [])
    rows = "".join(f"p{n}\t{4 * n - 46}\t0\t0\n" for n in range(24))
    (tmp_path / "parcels.tsv").write_text("name\tx\ty\tz\n" + rows)
    assert app(*args, "--parcel-table", tmp_path / "parcels.tsv", reports=True) == (0, [])
    assert "From above" in find_single_file(tmp_path, "*house*figure.svg").read_text()


def test_reports_only_requires_results(app, tmp_path):
    exit_code, (message,) = app(tmp_path, tmp_path / "out", "group", "--reports-only", reports=True)
    assert (exit_code, "no results to report" in message) == (66, True)


def test_pages_are_written_for_every_split_without_the_feature_files(app, time_series, tmp_path):
    bids, output_dir = time_series, tmp_path / "out"
    assert app(bids, output_dir, "participant") == (0, [])
    group = ("group", *QUICK, "--state-model", "kmeans", "--activation-model", "glm")
    for options, fragments in {
        ("--cv", 2, "--activation-curves"): ["in 2 folds", "runs of fold 1", "Learning curves"],
        ("--test-label", "06"): ["One held-out subject is too few"],
        ("--test-fraction", 0): ["Not scored.", "training runs, which are in-sample"],
    }.items():
        assert app(bids, output_dir, *group, *options) == (0, [])
        shutil.rmtree(output_dir / "group/features")
        result = app(bids, output_dir, "group", "--reports-only", *FIRST_SUBJECT, reports=True)
        assert result == (0, [])
        assert [
            text for text in fragments if text not in (output_dir / "group.html").read_text()
        ] == []
