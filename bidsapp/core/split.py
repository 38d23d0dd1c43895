"""The split into training and test subjects, which precedes all fitting."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from bidsapp.core.grouping import group_by_key
from bidsapp.core.seeds import create_rng
from bidsapp.errors import DataError, UsageError, format_list


@dataclass(frozen=True)
class Split:
    """The ``train`` and ``test`` subjects. ``fold`` is 1-based, or None for the final model."""

    train: tuple[str, ...]
    test: tuple[str, ...]
    fold: int | None = None

    @property
    def label(self) -> str:
        """``fold-N`` for a cross-validation fold, and otherwise empty."""
        return f"fold-{self.fold}" if self.fold else ""


@dataclass(frozen=True)
class Splits:
    """The split of the ``final`` model, and the cross-validation ``folds``, if any.

    ``families`` maps each subject to a family.
    """

    final: Split
    folds: tuple[Split, ...] = ()
    families: Mapping[str, str] = field(default_factory=dict)

    @property
    def all(self) -> tuple[Split, ...]:
        """The folds, followed by the final split."""
        return (*self.folds, self.final)

    def get_subject_split(self, subject: str) -> Split:
        """Return the split whose model is applied to ``subject``: its test fold, else the final."""
        return next((split for split in self.folds if subject in split.test), self.final)


def create_cv_splits(families: Mapping[str, str], n_folds: int, seed: int) -> Splits:
    """Return ``n_folds`` folds of nearly equal size, which hold out each family once.

    ``families`` maps each subject to a family, and ``seed`` shuffles the families. The final split
    trains on all subjects. Raises ``DataError`` if there are fewer families than folds.
    """
    groups = _shuffle_families(families, seed)
    if len(groups) < n_folds:
        raise DataError(
            f"{n_folds} folds need as many unrelated subjects or families, and there are "
            f"{len(groups)}. Lower --cv, or add subjects."
        )
    test_sets: list[list[str]] = [[] for _ in range(n_folds)]
    for group in sorted(groups, key=len, reverse=True):
        min(test_sets, key=len).extend(group)
    folds = (
        replace(create_explicit_split(families, test), fold=i + 1)
        for i, test in enumerate(test_sets)
    )
    return Splits(create_explicit_split(families, ()), tuple(folds), families)


def create_random_split(families: Mapping[str, str], test_fraction: float, seed: int) -> Split:
    """Return a split that holds out whole families until ``test_fraction`` of subjects is reached.

    ``families`` maps each subject to a family, with a distinct one for each unrelated subject.
    ``seed`` shuffles the families. Raises ``DataError`` if no training subject remains.
    """
    n_test_subjects = max(1, round(test_fraction * len(families))) if test_fraction > 0 else 0
    test: list[str] = []
    for group in _shuffle_families(families, seed):
        if len(test) < n_test_subjects:
            test += group
    return create_explicit_split(families, test)


def create_explicit_split(families: Mapping[str, str], test: Collection[str]) -> Split:
    """Return the split that holds out the subjects in ``test``.

    ``families`` maps each subject to a family. Raises ``UsageError`` if a test subject is unknown
    or has a relative in the training set, and ``DataError`` if no training subject remains.
    """
    if unknown := sorted(set(test) - set(families)):
        raise UsageError(
            f"--test-label names {format_list(unknown)}, not among the selected subjects that have "
            f"events or task maps ({format_list(sorted(families))})."
        )
    train = sorted(set(families) - set(test))
    test_families = {families[subject] for subject in test}
    if relatives := [subject for subject in train if families[subject] in test_families]:
        raise UsageError(
            f"Relatives of test subjects, or copies of their scans, would be trained on: "
            f"{format_list(relatives)}. Add them to --test-label."
        )
    if not train:
        raise DataError(
            f"Holding out {len(test)} of {len(families)} subjects leaves none to train on. "
            "Add subjects, or pass --test-fraction 0 to train on all and skip scoring."
        )
    return Split(tuple(train), tuple(sorted(set(test))))


def _shuffle_families(families: Mapping[str, str], seed: int) -> list[list[str]]:
    groups = list(group_by_key(sorted(families), families.__getitem__).values())
    return [groups[index] for index in create_rng(seed, "split").permutation(len(groups))]
