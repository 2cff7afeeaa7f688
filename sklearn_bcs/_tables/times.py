"""Times as seconds since 1970 in UTC, and the parts of them that recur."""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from .._core import Array

SECONDS_AN_HOUR = 3600.0
HOURS_A_DAY = 24.0
SECONDS_A_DAY = HOURS_A_DAY * SECONDS_AN_HOUR
DAYS_A_WEEK = 7.0
EPOCH_WEEKDAY = 3.0  # 1 January 1970 was a Thursday, and Monday is 0

_EPOCH = datetime(1970, 1, 1)
_SECOND = np.timedelta64(1, "s")


def is_time(cell: Any) -> bool:
    """Whether a cell is a date, with or without a time of day."""
    return isinstance(cell, date | np.datetime64)


def parse_time(text: str) -> datetime | None:
    """The time that text spells in ISO 8601, or None."""
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        return None


def seconds(times: Any) -> Any:
    """NumPy's times as seconds since 1970, or its durations as seconds. NaT becomes NaN."""
    if np.datetime_data(times.dtype)[0] != "ns":
        times = times.astype(f"{times.dtype.kind}8[us]")  # months and years have no one length
    span = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    # In two parts, so that the result does not depend on the unit.
    with np.errstate(invalid="ignore"):
        whole, part = np.divmod(span, _SECOND)
    return whole + part / _SECOND


def since_1970(moment: Any) -> float:
    """One time as `seconds` gives it. A time without a zone is in UTC."""
    if isinstance(moment, np.datetime64):
        return float(seconds(moment))
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    span = moment - (_EPOCH if moment.tzinfo is None else _EPOCH.replace(tzinfo=UTC))
    nanoseconds = 1000 * span.microseconds + getattr(span, "nanoseconds", 0)  # pandas has them
    whole = span.days * SECONDS_A_DAY + span.seconds
    return float(whole + nanoseconds / 1e9)


def hour_and_weekday(times: Array) -> tuple[Array, Array]:
    """The hour from 0 to 23 and the weekday from 0 to 6, in UTC. Both are NaN where the time is."""
    hours = np.floor(times / SECONDS_AN_HOUR)
    days = np.floor(hours / HOURS_A_DAY)
    return hours % HOURS_A_DAY, (days + EPOCH_WEEKDAY) % DAYS_A_WEEK
