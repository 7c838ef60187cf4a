"""Checks of the readers' arguments."""

import numpy as np

from oarlock.errors import DataError


def whole_number(what: str, number: object, least: int = 1) -> int:
    if not isinstance(number, int | np.integer) or number < least:
        raise DataError(f"{what} must be a whole number, {least} or more, not {number!r}")
    return int(number)


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except LookupError as error:
        raise DataError(f"there is no encoding {encoding!r}; try utf-8, utf-16 or cp1252") from error
