import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from bidsapp.core.space import Parcels
from bidsapp.errors import DataError
from bidsapp.io import parcel_tables, tables
from bidsapp.io.derivatives import build_relation_table, read_relation_table
from bidsapp.io.entities import to_distinct_labels, to_label
from bidsapp.io.events import read_events
from tests.helpers import EVENTS


def write_file(tmp_path, text, name="table.tsv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + EVENTS.replace("\n", "\r\n"),
        "\n" + EVENTS.replace("\n", "\n\t\t\n") + "\n\n",
        EVENTS.replace("\t", " \t ").replace("\n", "\t\t\n"),
        EVENTS.replace("house", '"house"').rstrip(),
    ],
)
def test_read_events_accepts_spreadsheet_formatting(tmp_path, text):
    rows = read_events(write_file(tmp_path, text), "trial_type").to_numpy().tolist()
    assert rows == [[20, 70, "face_up"], [130, 60, "house"], [220, 60, "face_up"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EVENTS.replace("130", "130,5"), "line 3: '130,5' is not a number"),
        (EVENTS.replace("\t70", "\t-1"), "line 2: the event needs a finite onset and a duration"),
        (EVENTS.replace("duration", "length"), "no column duration.*'length'"),
        (EVENTS.replace("\t", ","), "Separate columns by tabs"),
        ("", "is empty"),
    ],
)
def test_invalid_events_error_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=rf"table\.tsv.*{message}"):
        read_events(write_file(tmp_path, text), "trial_type")


def test_unicode_accents_and_minus_signs_are_normalised(tmp_path):
    text = "onset\tduration\ttrial_type\n\u22122\t1\te\u0301\n3\t1\t\u00e9\n"
    rows = read_events(write_file(tmp_path, text), "trial_type").to_numpy().tolist()
    assert rows == [[-2, 1, "\u00e9"], [3, 1, "\u00e9"]]


def test_imputed_event_values_produce_warnings(tmp_path):
    text = EVENTS.replace("trial_type", "kind").replace("\t70", "\tn/a")
    events = read_events(write_file(tmp_path, text), "trial_type")
    assert events.to_numpy().tolist() == [[onset, 60, "event"] for onset in (20, 130, 220)]
    conditions, durations = events.attrs["warnings"]
    assert ("columns are kind" in conditions, "lines 2 have no duration" in durations) == (1, 1)


def test_empty_row_inside_a_series_becomes_nan(tmp_path):
    table = tables.read_numbers(write_file(tmp_path, "a\tb\n1\t2\n\t\n3\tn/a\n\t\n\n"))
    np.testing.assert_array_equal(table, [[1, 2], [np.nan, np.nan], [3, np.nan]])


def test_censored_rows_at_the_end_of_a_series_are_kept(tmp_path):
    assert len(tables.read_numbers(write_file(tmp_path, "a\tb\n1\t2\nn/a\tn/a\n"))) == 2


def test_truncated_series_is_rejected(tmp_path):
    with pytest.raises(DataError, match="line 3: 1 values under 2"):
        tables.read_numbers(write_file(tmp_path, "a\tb\n1\t2\n3"))


def test_parcel_names_with_quotes_and_tabs_round_trip(tmp_path):
    parcels, matrix = Parcels(("banana", 'say "x"', "a\tb")), np.diag([1.5, np.nan, 2])
    tables.write_table(tmp_path / "m.tsv", build_relation_table(matrix, parcels))
    values, actual = read_relation_table(tmp_path / "m.tsv")
    np.testing.assert_array_equal(values, matrix)
    assert actual.names == parcels.names == tuple(pd.read_csv(tmp_path / "m.tsv", sep="\t").Node)


def test_parcel_tables_join_on_labels_not_on_row_order(tmp_path):
    text = "ROI Label,ROI Name,R,A,S\n5,five,9,0,0\n0,none,0,0,0\n2,two,-9,0,0\n"
    path = write_file(tmp_path, text, "parcels.csv")
    parcels = parcel_tables.read_label_parcels(np.array([2, 5]), path)
    assert (parcels.names, parcels.hemispheres.tolist()) == (("two", "five"), ["L", "R"])
    assert parcel_tables.annotate_parcels(Parcels(("five", "two")), path).coordinates[0, 0] == 9
    assert parcel_tables.annotate_parcels(Parcels(("p1", "p2")), path).coordinates[0, 0] == -9
    with pytest.raises(DataError, match="no row for the labels 7"):
        parcel_tables.read_label_parcels(np.array([2, 7]), path)


def test_any_text_becomes_a_safe_and_distinct_label():
    assert [to_label(text) for text in ("0bk_body", "2BK-0BK", "../é x")] == [
        "0bkBody",
        "2BK0BK",
        "eX",
    ]
    assert all(text.isalnum() for text in to_distinct_labels(["脸", "房", "-", "x" * 300]).values())
    with pytest.raises(DataError, match="'a_b' and 'ab'"):
        to_distinct_labels(["a_b", "ab"])


def test_network_names_ignore_case_and_spacing(tmp_path):
    rows = "name\tnetwork\na\tDefault Mode\nb\tdefault\xa0mode\nc\tn/a\n"
    (path := tmp_path / "parcels.tsv").write_text(rows, encoding="utf-8")
    networks = parcel_tables.annotate_parcels(Parcels(tuple("abc")), path).networks
    assert networks.tolist() == ["Default Mode", "Default Mode", ""]


@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2), elements={"allow_infinity": False}))
def test_numbers_round_trip_with_and_without_trailing_tabs(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "numbers.tsv"
    tables.write_table(path, pd.DataFrame(values).add_prefix("p"))
    expected = tables.read_numbers(path)
    np.testing.assert_array_equal(expected.to_numpy(np.float32), values)
    path.write_text(path.read_text().replace("\n", "\t\n"))  # As spreadsheets leave it.
    pd.testing.assert_frame_equal(tables.read_numbers(path), expected, check_exact=True)


@given(arrays(float, (3, 2), elements={"allow_nan": False}))
def test_read_numbers_restores_float64_bit_for_bit(tmp_path_factory, values):
    text = "a\tb\n" + "".join(f"{a!r}\t{b!r}\n" for a, b in values.tolist())
    path = write_file(tmp_path_factory.getbasetemp(), text)
    assert tables.read_numbers(path).to_numpy().tobytes() == values.tobytes()


def test_text_columns_are_rejected_unless_skipped(tmp_path):
    path = write_file(tmp_path, "a\tb\n1\tTrue\n2\tFalse\n")
    assert tables.read_numbers(path, skip_text_columns=True).to_dict("list") == {"a": [1, 2]}
    with pytest.raises(DataError, match="line 2: 'True' is not a number"):
        tables.read_numbers(path)


def test_read_output_table_keeps_label_columns_as_text(tmp_path):
    table = pd.DataFrame({"state": ["1", "NA", "=x"], "task": list("123"), "=r": [0.5, np.nan, 1]})
    tables.write_table(tmp_path / "scores.tsv", table)
    pd.testing.assert_frame_equal(tables.read_output_table(tmp_path / "scores.tsv"), table)
