"""The pages of a small study, with one high-motion run and markup in a name, in a browser."""

import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from bidsapp.cli import simulate
from bidsapp.cli.app import main
from tests.helpers import QUICK, find_single_file, read_outputs, read_tsv, write_tsv

MARKUP_NAME = "<img src=x onerror=alert(1)> & $\\frac$ {{ 7*7 }} 顔"
HELD_OUT = ("04", "05", "06")


@pytest.fixture(scope="module")
def output_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    size = "--subjects 6 --voxel-size 8 --rest-volumes 140 --task-volumes 200 --conditions 2"
    assert simulate.main([str(root / "bids"), *size.split()]) == 0
    for path in root.glob("bids/sub-*/func/*events.tsv"):
        write_tsv(path, read_tsv(path).replace({"trial_type": {"cond2": MARKUP_NAME}}))
    table = read_tsv(
        path := find_single_file(root / "bids/derivatives", "sub-03*rest*timeseries.tsv")
    )
    write_tsv(path, table.assign(framewise_displacement=3 * table.framewise_displacement))
    for level in (["participant"], ["group", "--test-label", *HELD_OUT, *QUICK]):
        assert main(list(map(str, [root / "bids", root / "a b#?", *level, "--nprocs", 1]))) == 0
    shutil.rmtree(root / "bids")
    return root / "a b#?"


def get_texts(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector)]


@pytest.mark.parametrize(("page", "n_figures"), [("group", 16), ("sub-01", 30), ("sub-06", 30)])
def test_page_loads_all_figures_offline_and_escapes_names(browser, output_dir, page, n_figures):
    browser.get((output_dir / f"{page}.html").as_uri())
    widths = browser.execute_script(
        """const images = [...document.images];
        images.forEach(image => image.loading = "eager");
        return Promise.all(images.map(image => image.decode().then(() => image.naturalWidth)));"""
    )
    assert (len(widths) >= n_figures, min(widths) > 300) == (True, True)
    assert browser.get_log("browser") == []
    assert MARKUP_NAME in get_texts(browser, "main")[0]
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert not re.search(r"(src|href)=\"(http|//)", (output_dir / f"{page}.html").read_text())


def test_figures_are_svg_files_with_editable_text(output_dir):
    labels = {
        element.text
        for path in output_dir.glob("*/figures/*.svg")
        for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")
    }
    assert {"Framewise displacement", "Observed", "L lateral", "cond1"} < labels
    assert any(label.endswith("}} 顔") for label in filter(None, labels))


def test_verdicts_come_first_and_match_the_tables(browser, output_dir):
    browser.get((output_dir / "group.html").as_uri())
    cards = {text.partition(":")[0]: text for text in get_texts(browser, "#section1 .verdict")}
    assert list(cards) == ["decoder", "geometric", "stack", "glm", "caps", "hmm"]
    for model, table, score, baseline in (
        ("decoder", "states", "accuracy", "time_only"),
        ("geometric", "states", "purity", "equal_cut"),
        ("stack", "activation", "correlation", "group_mean"),
    ):
        scores = read_tsv(output_dir / f"group/{table}_metrics.tsv").pivot_table(
            score, "subject", "model"
        )
        lower_bound = max(0, stats.ttest_1samp(scores[model], 0).confidence_interval().low)
        assert f"{score} {scores[model].mean():.3f} (95% CI {lower_bound:.3f} to" in cards[model]
        assert f"Against {scores[baseline].mean():.3f} for" in cards[model]
        gain = stats.ttest_rel(scores[model], scores[baseline]).confidence_interval()
        assert f"(95% CI {gain.low:+.3f} to {gain.high:+.3f})" in cards[model]
    assert "Not scored." in cards["hmm"]


def test_quality_table_flags_the_high_motion_run_and_is_sortable(browser, output_dir):
    browser.get((output_dir / "group.html").as_uri())
    flags = read_tsv(output_dir / "group/quality.tsv").set_index("run")["flags"].dropna()
    assert "outlying motion" in flags["sub-03_task-rest_run-1"]
    assert get_texts(browser, "#section2 .flagged td:first-child") == list(flags.index)
    assert flags.str.contains("motion").sum() == 1
    matrix = read_tsv(
        find_single_file(output_dir, "sub-01*rest*pearsoncorrelation_relmat.tsv"), index_col=0
    ).to_numpy()
    mean = read_tsv(output_dir / "group/quality.tsv").mean_correlation[1]
    assert mean == pytest.approx(np.nanmean(matrix[np.triu_indices(268, 1)]), abs=1e-5)
    for is_descending in (False, True):
        browser.find_element("xpath", "//th[.='Mean FD (mm)']").click()
        motion = list(map(float, get_texts(browser, "#section2 td:nth-child(3)")))
        assert (len(motion), motion) == (12, sorted(motion, reverse=is_descending))
    browser.find_element("css selector", "#section2 td a").click()
    assert browser.title.startswith("sub-03")


def test_each_component_shows_its_label_and_reason(browser, output_dir):
    browser.get((output_dir / "sub-01.html").as_uri())
    metrics = read_tsv(find_single_file(output_dir, "sub-01*blocks*aroma_metrics.tsv"))
    assert get_texts(browser, "#section2 .badge") == list(metrics.label)
    cards = get_texts(browser, "#section2 .component")
    assert ["has a CSF" in card for card in cards] == list(metrics.csf_fraction > 0.1)
    browser.find_element("xpath", "//*[@id='section2']//option[starts-with(., 'noise')]").click()
    assert set(get_texts(browser, "#section2 .badge")) == {"noise", ""}
    assert "In-sample" in browser.page_source
    assert "In-sample" not in (output_dir / "sub-06.html").read_text()


def test_per_state_scores_match_scikit_learn(browser, output_dir):
    counts = read_tsv(output_dir / "group/states_confusion.tsv").query("model == 'decoder'")
    runs = read_tsv(output_dir / "group/states_metrics.tsv").query("model == 'decoder'")
    n_correct = counts.n_volumes[counts.true == counts.found].sum()
    assert n_correct == pytest.approx(runs.accuracy @ runs.n_volumes, abs=0.01)
    expected = f1_score(counts.true, counts.found, average=None, sample_weight=counts.n_volumes)
    browser.get((output_dir / "group.html").as_uri())
    displayed = get_texts(browser, "#section3 td:nth-child(6)")[: len(expected)]
    np.testing.assert_allclose(list(map(float, displayed)), expected, atol=0.0051)


def test_carpet_shows_reduced_motion_after_denoising(output_dir):
    carpet = np.load(find_single_file(output_dir, "sub-01*blocks*carpet.npz"))
    dvars = [
        np.diff(carpet[name], axis=0).astype(float).std(axis=1) for name in ("input", "broadband")
    ]
    before, after = (np.corrcoef(values, carpet["displacement"][1:])[0, 1] for values in dvars)
    assert before > 0.5
    assert after < before - 0.3


def test_reports_require_only_the_derivatives(app, output_dir, tmp_path):
    ignored = shutil.ignore_patterns("*.html", "figures", "CITATION.*")
    copy = shutil.copytree(output_dir, tmp_path / "copy", ignore=ignored)
    args = ("group", "--reports-only", "--participant-label", "06")
    assert app(tmp_path / "gone", copy, *args, reports=True) == (0, [])
    assert {"group.html", "sub-06.html", "logs/CITATION.md"} < read_outputs(copy).keys()
    assert read_outputs(copy).items() <= read_outputs(output_dir).items()
