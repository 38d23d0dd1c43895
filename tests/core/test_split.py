import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsapp.core.split import create_cv_splits, create_explicit_split, create_random_split
from bidsapp.errors import DataError, UsageError


@given(st.integers(12, 60), st.integers(1, 3), st.integers(0, 99))
def test_random_split_never_separates_families(n_subjects, family_size, seed):
    families = {f"{i:02d}": str(i // family_size) for i in range(n_subjects)}
    split = create_random_split(families, 0.25, seed)
    assert sorted(split.train + split.test) == sorted(families)
    assert not {families[s] for s in split.train} & {families[s] for s in split.test}
    assert 0 <= len(split.test) - round(n_subjects / 4) < family_size
    assert split == create_random_split(dict(reversed(families.items())), 0.25, seed)


@given(st.integers(15, 60), st.integers(1, 3), st.integers(2, 5))
def test_folds_hold_out_each_family_once_and_are_balanced(n_subjects, family_size, n_folds):
    families = {f"{i:02d}": str(i // family_size) for i in range(n_subjects)}
    splits = create_cv_splits(families, n_folds, 0)
    assert sorted(s for fold in splits.folds for s in fold.test) == list(splits.final.train)
    for fold in splits.folds:
        assert sorted(fold.train + fold.test) == sorted(families)
        assert not {families[s] for s in fold.train} & {families[s] for s in fold.test}
        assert abs(len(fold.test) - n_subjects / n_folds) <= family_size


def test_zero_test_fraction_gives_empty_test_set():
    assert create_random_split({"a": "a", "b": "b"}, 0, 0).test == ()


def test_invalid_splits_raise():
    with pytest.raises(DataError, match="none to train on"):
        create_random_split({"a": "a"}, 0.25, 0)
    with pytest.raises(UsageError, match=r"Relatives.*: b"):
        create_explicit_split({"a": "x", "b": "x", "c": "y"}, ["a"])
    with pytest.raises(UsageError, match="names z"):
        create_explicit_split({"a": "a", "b": "b"}, ["z"])
