"""Numbers and times as spreadsheets write them.

1,234 and 01/02/2024 each have two readings. A file's other cells usually tell which; where they
don't, the reader stops rather than guess.
"""

import re
from collections.abc import Iterable
from typing import Any

from tocsin.plugin import Type, from_text

_NULLS = frozenset({"", "null", "nan", "na", "n/a", "#n/a", "none", "\\n"})
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '\u2019\xa0\u202f]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '\u2019\xa0\u202f]\d{3})+(,\d*)?"),
}
_FRACTION = {mark: re.compile(rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?") for mark in ".,"}
_CLOCK = r"(?:[ T,]+(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
_CLOCK += r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[-+][\d:]+)?)?"
_DATES = [
    re.compile(date + _CLOCK, re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/](?P<year>\d{4})",
        r"(?:[a-z]{3}, )?(?P<day>\d\d?)[- ](?P<month>[a-z]{3})[a-z]*[- ](?P<year>\d{4})",
        r"(?P<month>[a-z]{3})[a-z]* (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]


class Ambiguous(Exception):
    pass


class Spellings:
    """The habits of one file."""

    def __init__(self) -> None:
        self._decimal_mark: str | None = None
        self._day_first: bool | None = None

    def learn(self, cells: Iterable[str], type: Type) -> None:
        if type.is_number and self._decimal_mark is None:
            self._decimal_mark = next(filter(None, map(_decimal_mark, cells)), None)
        elif type is Type.TIMESTAMP and self._day_first is None:
            dates = (match for cell in cells if (match := _DATES[2].fullmatch(cell)))
            telling = (m for m in dates if (int(m["first"]) > 12) != (int(m["second"]) > 12))
            self._day_first = next((int(match["first"]) > 12 for match in telling), None)

    def read(self, cell: str, type: Type) -> Any:
        """Raises ValueError for a bad cell, and Ambiguous."""
        if type is Type.STRING:
            return cell or None
        if cell.lower() in _NULLS:
            return None
        if type.is_number:
            return from_text(self._plain_number(_leading_minus(cell)), type)
        if type is Type.TIMESTAMP and re.fullmatch(r"\d{5}[.,]\d+|\d[.,]\d+E\+\d+", cell):
            raise ValueError(f"{cell!r} is a spreadsheet's own form of a time: format the column as a date")
        try:
            return from_text(cell, type)
        except ValueError:
            if type is Type.TIMESTAMP and (iso := self._iso_time(cell)):
                return from_text(iso, type)
            raise

    def _plain_number(self, cell: str) -> str:
        mark = self._decimal_mark or "."
        if _GROUPED[mark].fullmatch(cell):
            if self._decimal_mark is None and _FRACTION[","].fullmatch(cell):
                raise Ambiguous(
                    f"the comma in {cell!r} may mark decimals or thousands: "
                    "save numbers without grouping, and with a decimal point"
                )
            cell = re.sub(rf"[^-\d{mark}]", "", cell)
        return cell.replace(",", ".") if mark == "," else cell

    def _iso_time(self, cell: str) -> str | None:
        match = next(filter(None, (date.fullmatch(cell) for date in _DATES)), None)
        if match is None:
            return None
        parts = match.groupdict()
        if "first" in parts:
            if self._day_first is None and int(parts["first"]) != int(parts["second"]):
                raise Ambiguous(f"{cell!r} may have the day or the month first: save dates as 2025-03-01")
            parts["day"], parts["month"] = match.group(*("first", "second") if self._day_first else ("second", "first"))
        month = parts["month"].lower()
        month = str(_MONTHS.index(month) + 1) if month in _MONTHS else month
        hour = int(parts["hour"] or 0)
        if parts["half"]:
            hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
        zone = parts["zone"] if parts["zone"] and parts["zone"][0] in "+-" else ""
        return f"{parts['year']}-{month:0>2}-{parts['day']:0>2}T{hour:02}{parts['rest'] or ':00'}{zone}"


def _leading_minus(cell: str) -> str:
    if cell.endswith((")", "-")) and (match := re.fullmatch(r"\((.+)\)|(.+)-", cell)):
        return f"-{match[1] or match[2]}"
    return cell.replace("\u2212", "-")


def _decimal_mark(cell: str) -> str | None:
    """The one mark under which the cell is a number, if there is just one."""
    if cell.isdigit():
        return None
    cell = _leading_minus(cell)
    marks = [mark for mark in ".," if _FRACTION[mark].fullmatch(cell) or _GROUPED[mark].fullmatch(cell)]
    return marks[0] if len(marks) == 1 else None
