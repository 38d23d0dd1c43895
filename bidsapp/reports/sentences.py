"""Build sentences for the methods text."""

from collections.abc import Sequence


def format_sentence(text: str) -> str:
    """Return ``text`` with an initial capital and a full stop."""
    return f"{text[0].upper()}{text[1:]}."


def join_phrases(phrases: Sequence[str]) -> str:
    """Join ``phrases`` as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))
