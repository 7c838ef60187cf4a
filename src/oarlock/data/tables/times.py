"""Values as seconds since 1970, in UTC."""

import re
from contextlib import suppress
from typing import Literal, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oarlock.data.tables.arrays import NO_TEXT, TEXT, flags, matches, single_values
from oarlock.data.tables.chunk import Chunk
from oarlock.data.tables.numbers import Floats, Mask, as_numbers, without_missing

_MONTHS = ["january", "february", "march", "april", "may", "june"]
_MONTHS += ["july", "august", "september", "october", "november", "december"]
_MONTH_NUMBERS = {name[:cut]: number for number, name in enumerate(_MONTHS, 1) for cut in (3, 4, None)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = (
    r"(?:(?:t|,? +|:)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_EITHER_ORDER = r"(?P<first>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>\d{4})"
_SPELLINGS = [
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?" + _CLOCK,
    _EITHER_ORDER + _CLOCK,
    _WEEKDAY + r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<name>[a-z]{3,9})\.?,?[-/ ]?(?P<year>\d{4})" + _CLOCK,
    _WEEKDAY + r"(?P<name>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})" + _CLOCK,
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)(?:t?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)z?)?",
]
# From 1973 to 2286, no count of seconds, milliseconds, microseconds or nanoseconds can be mistaken for another.
_LEAST_SECONDS, _MOST_SECONDS = 1e8, 1e10
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86400
_TRIAL_ROWS = 64


@overload
def as_times(
    chunk: Chunk, column: str, *, day_first: bool | None = None, return_bad: Literal[False] = False
) -> Floats: ...
@overload
def as_times(
    chunk: Chunk, column: str, *, day_first: bool | None = None, return_bad: Literal[True]
) -> tuple[Floats, Mask]: ...
def as_times(
    chunk: Chunk, column: str, *, day_first: bool | None = None, return_bad: bool = False
) -> Floats | tuple[Floats, Mask]:
    """Seconds since 1970 as float64, with NaN for a missing value. A time without a zone is taken as UTC.

    01/02/2024 needs `day_first`, unless other dates in the chunk show the order. `return_bad` is as in `as_numbers`.
    """
    array = single_values(chunk, column)
    if pa.types.is_date(array.type) or pa.types.is_timestamp(array.type):
        seconds, present = _from_timestamps(array), np.zeros(len(array), bool)
    elif (counted := _from_whole_numbers(array)) is not None:
        seconds, present = counted, np.zeros(len(array), bool)
    else:
        if pa.types.is_floating(array.type):
            array = pa.array(np.round(array.to_numpy(zero_copy_only=False).astype(np.float64), 6), from_pandas=True)
        text = array.cast(TEXT)
        exact = _from_iso(text)
        seconds = _from_text(text := without_missing(text), day_first) if exact is None else exact
        present = flags(text.is_valid())
    bad = present & np.isnan(seconds)
    if return_bad:
        return seconds, bad
    if bad.any():
        row = int(np.argmax(bad))
        either = [_from_text(text.slice(row, 1), order)[0] for order in (True, False)]
        if day_first is None and not np.isnan(either).all():
            options = f"-o features.{column}.kind=time -o features.{column}.day_first=true"
            fix = f"write it as 2024-01-31, or train with {options} or false (in Python, set day_first)"
            raise chunk.fault(row, column, f"may have its day or its month first; {fix}")
        raise chunk.fault(row, column, "is not a time; write it as 2024-01-31 13:45:00, or in seconds since 1970")
    return seconds


def has_day_first(chunk: Chunk, column: str) -> bool | None:
    """The order that dates such as 25/03/2024 show, if the column starts with one of that form."""
    text = single_values(chunk, column).drop_null()
    if text.type != pa.string() or not matches(without_missing(text[:_TRIAL_ROWS]), f"^{_EITHER_ORDER}").any():
        return None
    found = pc.extract_regex(text, rf"^\s*{_EITHER_ORDER}").drop_null()
    first, other = (pc.max(found.field(name).cast(pa.int8())).as_py() > 12 for name in ("first", "other"))
    return None if first == other else bool(first)


def shown_order(text: str) -> tuple[bool, bool]:
    """Whether a date such as 25/03/2024 shows that its day is first, and whether it shows that its month is."""
    found = re.match(_EITHER_ORDER, text.strip(), re.ASCII)
    return (int(found["first"]) > 12, int(found["other"]) > 12) if found else (False, False)


def _from_timestamps(array: pa.Array) -> Floats:
    array = array.cast(pa.timestamp("ms")) if pa.types.is_date(array.type) else array
    counts, ticks = array.view(pa.int64()), _TICKS[array.type.unit]
    counts = (counts.fill_null(0) if array.null_count else counts).to_numpy()
    whole = counts // ticks  # Many times quicker than `divmod`.
    seconds: Floats = whole + (counts - whole * ticks) / ticks
    return np.where(flags(array.is_valid()), seconds, np.nan) if array.null_count else seconds


def _from_counts(counts: Floats) -> Floats:
    seconds = np.full(len(counts), np.nan)
    for ticks in _TICKS.values():
        np.divide(
            counts, ticks, out=seconds, where=(counts >= _LEAST_SECONDS * ticks) & (counts < _MOST_SECONDS * ticks)
        )
    return seconds


def _from_whole_numbers(array: pa.Array) -> Floats | None:
    """None unless each is a count since 1970, and so not a date such as 20240131."""
    if not pa.types.is_integer(array.type):
        return None
    seconds = _from_counts(array.to_numpy(zero_copy_only=False).astype(np.float64))
    return seconds if np.count_nonzero(np.isnan(seconds)) == array.null_count else None


def _from_iso(text: pa.Array) -> Floats | None:
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            text.drop_null()[:_TRIAL_ROWS].cast(pa.timestamp("us", zone))  # A failing cast of everything is slow.
            return _from_timestamps(text.cast(pa.timestamp("us", zone)))
    return None


def _from_text(text: pa.Array, day_first: bool | None) -> Floats:
    if (seconds := _from_iso(text)) is not None:
        return seconds
    counted = pc.if_else(matches(text, r"^\d{9,}(\.\d+)?$|^\d(\.\d+)?e\+?\d+$"), text, NO_TEXT)
    counts = as_numbers(Chunk(pa.record_batch([counted], names=["count"])), "count", return_bad=True)[0]
    seconds = _from_counts(counts)
    for spelling in _SPELLINGS:
        if not len(left := np.flatnonzero(np.isnan(seconds) & flags(text.is_valid()))):
            break
        found = pc.extract_regex(pc.ascii_lower(text.take(left)), f"^{spelling}$")
        if found.null_count < len(found):
            seconds[left[flags(found.is_valid())]] = _from_parts(found.drop_null(), day_first)
    return seconds


def _from_parts(found: pa.StructArray, day_first: bool | None) -> Floats:
    parts = {field.name: found.field(field.name) for field in found.type}
    nothing = pa.repeat("", len(found))

    def number(name: str) -> Floats:
        digits = pc.replace_substring(pc.ascii_lpad(parts.get(name, nothing), 1, "0"), ",", ".")
        return np.asarray(digits.cast(pa.float64()).to_numpy())

    def equals(name: str, text: str) -> Mask:
        return flags(pc.equal(parts.get(name, nothing), text))

    day, month = number("day"), number("month")
    if "name" in parts:
        index = pc.index_in(parts["name"], pa.array(list(_MONTH_NUMBERS))).fill_null(-1).to_numpy()
        month = np.array([*_MONTH_NUMBERS.values(), 0.0])[index]
    elif "first" in parts:
        day, month = _day_and_month(number("first"), number("other"), day_first)
    hour, minute, second = number("hour"), number("minute"), number("second")
    twelve_hour = equals("half", "am") | equals("half", "pm")
    start = ((number("year") - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    days, next_days = ((start + step).astype("datetime64[D]").astype(np.int64) for step in (0, 1))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_days - days)
    valid &= (hour <= np.where(twelve_hour, 12, 23)) & (minute < 60) & (second < 61)
    hour = np.where(twelve_hour, hour % 12 + 12 * equals("half", "pm"), hour)
    zone = np.where(equals("sign", "-"), -60, 60) * (60 * number("zone_hour") + number("zone_minute"))
    return np.where(valid, (days + day - 1) * _DAY + hour * 3600 + minute * 60 - zone + second, np.nan)


def _day_and_month(first: Floats, other: Floats, day_first: bool | None) -> tuple[Floats, Floats]:
    """The month is 0 where the order is in doubt."""
    if day_first is None:
        if (first > 12).any() == (other > 12).any():
            return first, np.where(first == other, other, 0)
        day_first = bool((first > 12).any())
    return (first, other) if day_first else (other, first)
