"""Recognising tables, columns and missing values by their interfaces, so that pandas is not imported."""

from collections.abc import Iterable, Mapping
from typing import Any


def is_table(value: object) -> bool:
    """Returns whether `value` is a DataFrame, or a mapping from column names to columns."""
    return isinstance(value, Mapping) or hasattr(value, "columns")


def is_collection(value: object) -> bool:
    """Returns whether `value` holds several values, as opposed to being one string or scalar."""
    is_iterable = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return is_iterable and getattr(value, "ndim", 1) > 0


def is_missing(value: Any) -> bool:
    """Returns whether `value` is None, NaN, or a missing value of pandas or NumPy."""
    if value is None or type(value).__name__ in ("NAType", "MaskedConstant"):  # these have no truth value
        return True
    return not is_collection(value) and bool(value != value)
