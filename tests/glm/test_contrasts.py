import pytest

from bidsapp.errors import UsageError
from bidsapp.glm.contrasts import parse_contrast


@pytest.mark.parametrize(
    ("expression", "weights"),
    [
        ("2bk_body-0bk_body", {"2bk_body": 1, "0bk_body": -1}),
        ("(a + b) / 2 - 0.5*c", {"a": 0.5, "b": 0.5, "c": -0.5}),
        ("-`left hand` + `1` * 3", {"left hand": -1, "1": 3}),
        ("if - é", {"if": 1, "é": -1}),
    ],
)
def test_parse_contrast_returns_condition_weights(expression, weights):
    assert parse_contrast(expression) == weights


@pytest.mark.parametrize(
    "expression", ["a * b", "a + 1", "1 - 2", "a - a", "a / 0", "f(a)", "a b", "", "a ** 2"]
)
def test_parse_contrast_rejects_anything_but_a_weighted_sum(expression):
    with pytest.raises(UsageError, match="not a weighted sum"):
        parse_contrast(expression)
