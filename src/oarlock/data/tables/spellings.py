"""How people write numbers and missing values. The patterns suit both Python and Arrow."""

import re
from collections.abc import Sequence

MISSING = frozenset(["", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "?", "-"])
"""In lower case."""

GROUPING = " '’\u00a0\u202f"
"""What may stand between thousands, whichever the decimal mark is."""


def _number(decimal: str, thousands: str) -> str:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{GROUPING}][0-9]{{3}})+"
    return f"^[-+]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
"""By decimal mark."""

_WITH_POINT, _WITH_COMMA = re.compile(NUMBER["."]), re.compile(NUMBER[","])
_NOT_MARKS = bytes(set(range(128)) - set(f",.{GROUPING}\n".encode()))


def decimal_mark(values: Sequence[str]) -> str | None:
    """The mark shown by most of the values that can be read in one way only: 1,5 and 1.234,5, but not 1,234."""
    marks = "\n".join(values).encode(errors="replace").translate(None, _NOT_MARKS)
    if b"," not in marks and b"." not in marks:
        return None
    votes = (bool(_WITH_POINT.match(v)) - bool(_WITH_COMMA.match(v)) for v in values if "." in v or "," in v)
    # Where no value can show a comma, the first that shows a point settles it.
    lead = sum(votes) if b".." in marks or marks.translate(None, b".\n") else any(votes)
    return None if lead == 0 else "." if lead > 0 else ","
