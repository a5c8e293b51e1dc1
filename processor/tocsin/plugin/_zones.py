"""This module loads time zones by name. `tocsin.engine.time.offsets` has their offsets as arrays."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from importlib.resources import files

from tocsin.plugin._text import did_you_mean


@cache
def time_zone(name: str) -> tzinfo:
    """Returns a zone such as Europe/Paris or +05:30. Raises ValueError.

    It comes from the tzdata package and never from the system, so that workers on different machines agree.
    """
    from zoneinfo import ZoneInfo

    if offset := re.fullmatch(r"([-+])([01][0-9]):([0-5][0-9])", name):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3])))
    if name not in _zone_names():
        raise ValueError(f"there is no time zone {name[:40]!r}")
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, name)


def zone_hint(name: str) -> str:
    """Returns the hint for a name that is no zone's."""
    names, city = sorted(_zone_names()), "/" + name.lower().replace(" ", "_")
    of_city = next((f"did you mean {zone}?" for zone in names if zone.lower().endswith(city)), None)
    # The name that is spelt most like PST or UTC+1 is far from it on the map.
    is_short = re.fullmatch(r"[A-Z]{2,5}|.*\d.*", name)
    nearest = None if is_short else did_you_mean(name[:100], names)
    return of_city or nearest or "write 'Europe/Paris', 'UTC' or '+05:30'"


def abbreviated(moment: datetime, abbreviation: str, zone: str | None) -> datetime:
    """Returns a local time in the zone, at the offset that the abbreviation stands for then. Raises ValueError."""
    if zone is None:
        raise ValueError(f"{abbreviation} may stand for several zones: name the one with ZONE, as in 'Europe/Paris'")
    for fold in (0, 1):
        if (placed := moment.replace(tzinfo=time_zone(zone), fold=fold)).tzname() == abbreviation.upper():
            return placed
    raise ValueError(f"at {moment}, clocks in {zone} show {placed.tzname()} and not {abbreviation}")


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(files("tzdata").joinpath("zones").read_text().split())
