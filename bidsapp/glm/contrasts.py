"""Contrast expressions such as ``(faces + body) / 2 - 0bk_tools``."""

import ast
import re
import unicodedata

import numpy as np

from bidsapp.errors import UsageError

_TOKEN = re.compile(r"""(?P<quote>['"`])(?P<quoted>.+?)(?P=quote)|(?P<bare>[\w.]+)""")
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+")

MAX_SYMBOLS = 500
"""The maximum number of operators and parentheses in an expression."""


def parse_contrast(expression: str) -> dict[str, float]:
    """Return the weight of each condition in the linear ``expression``, without executing it.

    A condition name that is a number, or contains spaces or operators, must be quoted. Raises a
    ``UsageError`` if the expression is too long or is not a weighted sum of conditions.
    """
    if len(re.findall(r"[^\w\s.]", _TOKEN.sub("", expression))) > MAX_SYMBOLS:
        raise UsageError(
            f"The contrast '{expression[:40]}...' has more than the limit of {MAX_SYMBOLS} "
            "operators and parentheses. Choose a --condition-column with fewer levels."
        )
    expression = unicodedata.normalize("NFC", expression)  # Condition names are in NFC.
    names: list[str] = []

    def substitute_name(token: re.Match[str]) -> str:
        if _NUMBER.fullmatch(token["bare"] or ""):
            return token[0]
        name = token["quoted"] or token["bare"]
        if name not in names:
            names.append(name)
        return f" c{names.index(name) + 1} "

    try:
        tree = ast.parse(_TOKEN.sub(substitute_name, expression).strip(), mode="eval")
        constant, *weights = _evaluate_node(tree.body, len(names) + 1)
        if constant or not any(weights) or not np.isfinite(weights).all():
            raise ValueError(expression)
    except SyntaxError, ValueError, OverflowError:
        raise UsageError(
            f"The contrast '{expression}' is not a weighted sum of conditions. Write it like "
            "(a + b) / 2 - c, with single quotation marks around names that are numbers or hold "
            "spaces."
        ) from None
    return {name: float(weight) for name, weight in zip(names, weights, strict=True) if weight}


def _evaluate_node(node: ast.expr, n_terms: int) -> np.ndarray:
    """Return a linear expression as a vector: its constant, then the weight of each condition."""
    match node:
        case ast.Name(id=name):
            return np.eye(1, n_terms, int(name[1:]))[0]
        case ast.Constant(value=int(number) | float(number)):
            return number * np.eye(1, n_terms)[0]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _evaluate_node(operand, n_terms) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left=left, op=operator, right=right):
            return _apply_operator(
                _evaluate_node(left, n_terms), operator, _evaluate_node(right, n_terms)
            )
    raise ValueError(node)


def _apply_operator(left: np.ndarray, operator: ast.operator, right: np.ndarray) -> np.ndarray:
    match operator:
        case ast.Add():
            return left + right
        case ast.Sub():
            return left - right
        case ast.Mult() if not left[1:].any():
            return left[0] * right
        case ast.Mult() if not right[1:].any():
            return left * right[0]
        case ast.Div() if right[0] and not right[1:].any():
            return left / right[0]
    raise ValueError(operator)
