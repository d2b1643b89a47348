"""Lengths of time and moments, as an experiment file writes them."""

import re
from datetime import date, datetime, time, timedelta
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator

from armwise.spec.fields import Name
from armwise.text import quoted, suggestion

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}
LONGEST_DAYS = 3_660
_PART = r"(\d{1,7}(?:\.\d+)?)\s*(min|[smhdw])\s*"


def _as_duration(value: object) -> timedelta:
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value
    if not (isinstance(value, str) and re.fullmatch(f"(?:{_PART})+", _lowered(value))):
        raise ValueError(
            f'= {quoted(value)} is not a length of time. Use a number and its unit, such as "30m", '
            '"2h" or "1d".'
        )
    parts = re.findall(_PART, _lowered(value))
    seconds = round(sum(float(size) * _SECONDS[unit] for size, unit in parts))
    if seconds > LONGEST_DAYS * _SECONDS["d"]:
        raise ValueError(f"= {quoted(value)} is longer than ten years. Check its unit.")
    return timedelta(seconds=seconds)


def _lowered(duration: str) -> str:
    """In lower case, but for a lone M, which many tools read as months."""
    return duration if re.search(r"M(?![iI])", duration) else duration.strip().lower()


def _as_moment(value: object) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    try:
        return datetime.fromisoformat(value if isinstance(value, str) else "")
    except ValueError:
        raise ValueError(f"= {quoted(value)} is not a time. Use 2026-03-02T00:00:00.") from None


def _as_end(value: object) -> datetime:
    """People who write that something lasted until a date include that day."""
    has_time = len(value) > 10 if isinstance(value, str) else isinstance(value, datetime)
    return _is_plausible(_as_moment(value)) + timedelta(days=not has_time)


def _is_plausible(moment: datetime) -> datetime:
    if not 1974 <= moment.year <= 2090:
        raise ValueError(f"is in the year {moment.year}. Use a year from 1974 to 2090.")
    return moment


class _PackagedZone(ZoneInfo):
    def __reduce__(self) -> tuple[Any, ...]:
        """A zone that was read from a file cannot otherwise be pickled or copied."""
        return zone_named, (self.key,)


@cache
def zone_named(name: str) -> ZoneInfo:
    """A zone by the tzdata package's rules. ZoneInfo itself prefers the machine's, which vary."""
    with files("tzdata").joinpath("zoneinfo", *name.split("/")).open("rb") as rules:
        return _PackagedZone.from_file(rules, key=name)


@cache
def _zone_names() -> list[str]:
    return files("tzdata").joinpath("zones").read_text("utf-8").split()


def _is_a_time_zone(name: str) -> str:
    if name not in _zone_names():
        remedy = suggestion(name, _zone_names()) or ' Use a name like "Europe/Paris".'
        raise ValueError(f"= {quoted(name)} is not a time zone.{remedy}")
    return name


Zone = Annotated[Name, AfterValidator(_is_a_time_zone)]
Duration = Annotated[timedelta, BeforeValidator(_as_duration)]
Moment = Annotated[datetime, BeforeValidator(_as_moment), AfterValidator(_is_plausible)]
End = Annotated[datetime, BeforeValidator(_as_end)]


class Span(NamedTuple):
    """A stretch of time in seconds since 1970, in some regions or in all."""

    start: float
    end: float
    regions: tuple[str, ...] | None = None


def in_zone(moment: datetime, zone: ZoneInfo) -> datetime:
    """A moment without an offset is a reading of the zone's clock."""
    # A pandas Timestamp would look the zone's name up in the machine's files.
    moment = datetime.combine(moment.date(), moment.timetz())
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)


def written(length: timedelta) -> str:
    """A length of time as an experiment file writes it."""
    seconds = round(length.total_seconds())
    unit = next(unit for unit in "dhms" if not seconds % _SECONDS[unit]) if seconds else "m"
    return f"{seconds // _SECONDS[unit]}{unit}"
