"""Effects and covariates from ``participants.tsv``."""

from types import SimpleNamespace

import numpy as np
import pytest

from bidsapp.errors import DataError, MissingInputError
from bidsapp.io.datasets.participants import read_variables


@pytest.fixture
def read_column(tmp_path):
    def read_cells(cells, labels="1234"):
        rows = "".join(f"sub-{label}\t{cell}\n" for label, cell in zip(labels, cells, strict=False))
        (tmp_path / "participants.tsv").write_text(f"participant_id\tDose\n{rows}")
        dataset = SimpleNamespace(root=tmp_path, raw_root=None, subjects=list("1234"))
        return read_variables(dataset, ["dose"])["dose"]

    return read_cells


def test_numbers_and_missing_values_are_parsed(read_column):
    np.testing.assert_equal(
        read_column(["1.5", "NA", "\N{MINUS SIGN}2"]).values, [1.5, np.nan, -2, np.nan]
    )


def test_levels_that_differ_in_case_are_merged(read_column):
    assert read_column(["Low", "none", "low", "n/a"]).dropna().tolist() == ["Low", "none", "Low"]


def test_sidecar_levels_make_numbers_categorical(read_column, tmp_path):
    (tmp_path / "participants.json").write_text('{"Dose": {"Levels": {"1": "a", "2": "b"}}}')
    assert read_column("1231").tolist() == list("1231")


@pytest.mark.parametrize(
    ("cells", "labels", "message"),
    [
        (["20", "31", "89+"], "123", r"'89\+' for sub-3"),
        (["1,5", "2,5", "3"], "123", "'1,5' for sub-1"),
        (["a", "b"], "11", "sub-1 two values of dose"),
    ],
)
def test_ambiguous_cells_are_named(read_column, cells, labels, message):
    with pytest.raises(DataError, match=message):
        read_column(cells, labels)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(MissingInputError, match=r"age needs .*participants\.tsv"):
        read_variables(SimpleNamespace(root=tmp_path, raw_root=None), ["age"])
