"""Seeded properties of the parsers for tables, events, contrasts and labels."""

import re
import string
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from bidsapp.errors import DataError, UsageError
from bidsapp.glm.contrasts import parse_contrast
from bidsapp.io import tables
from bidsapp.io.entities import to_distinct_labels
from bidsapp.io.events import read_events
from bidsapp.states.labels import compute_true_states

CELLS = st.text("aN1 =@+-(|'\",é", min_size=1, max_size=6).map(str.strip).filter(bool)
NAMES = st.text("ab1 +-*(_.", min_size=1, max_size=5).map(str.strip).filter(bool)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.tsv"


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5))
@example([("=1", "'=1"), ("NA", '"a"'), ("-(1", "nan")])
def test_text_round_trips_with_formulas_escaped(path, rows):
    tables.write_table(path, pd.DataFrame(rows, columns=["a", "b"]))
    assert tables.read_table(path).to_numpy().tolist() == list(map(list, rows))
    assert not re.search(r'(^|[\t\n])"?[=@]', path.read_text())


@given(st.lists(st.text('a", ', max_size=5), min_size=1, max_size=6))
def test_stray_quotes_do_not_merge_event_rows(path, notes):
    rows = "".join(f"{onset}\t1\tc\t{note}\n" for onset, note in enumerate(notes))
    path.write_text(f"onset\tduration\ttrial_type\tnote\n{rows}")
    assert read_events(path, "trial_type").onset.tolist() == list(range(len(notes)))


@given(st.lists(st.lists(st.sampled_from(["1", "-2", "n/a", "", "inf", "x", '"']), max_size=4)))
def test_events_are_finite_or_rejected(path, rows):
    path.write_text("\n".join(map("\t".join, [["onset", "duration", "trial_type"], *rows])))
    with suppress(DataError):
        events = read_events(path, "trial_type")
        assert np.isfinite(events[["onset", "duration"]].to_numpy(float)).all()


@given(st.dictionaries(NAMES, st.integers(1, 9), min_size=1), st.sampled_from("'\"`"))
def test_parse_contrast_recovers_the_weights(weights, quote):
    terms = (f"{weight} * {quote}{name}{quote}" for name, weight in weights.items())
    assert parse_contrast(f"-({' + '.join(terms)}) / 2") == {n: -w / 2 for n, w in weights.items()}


@given(st.text(string.punctuation + "ab01 ", max_size=12))
def test_any_expression_is_parsed_or_rejected(expression):
    with suppress(UsageError):
        assert np.isfinite(list(parse_contrast(expression).values())).all()


@given(st.text("ab1", min_size=1, max_size=4))
def test_names_that_differ_by_a_sign_get_distinct_labels(name):
    labels = to_distinct_labels([name, f"{name}+", f"{name}-", f"-{name}"]).values()
    assert len(set(labels)) == 4
    assert all(re.fullmatch(r"[A-Za-z0-9+]+", label) for label in labels)


@given(st.floats(4, 8), st.integers(4, 9), st.integers(0, 99))
def test_blocks_of_spaced_trials_label_as_whole_blocks(spacing, trial_count, seed):
    length, columns = spacing * trial_count, ["onset", "duration", "condition"]
    blocks = [(10 + i * (length + 15), length, name) for i, name in enumerate("abab")]
    rng, times = np.random.default_rng(seed), np.arange(0.123, 400)
    trials = [
        (onset + i * spacing, rng.uniform(0.3, 2), name)
        for onset, _, name in blocks
        for i in range(trial_count)
    ]
    actual, expected = (
        compute_true_states(pd.DataFrame(e, columns=columns), times, 5) for e in (trials, blocks)
    )
    assert actual.tolist() == expected.tolist()
