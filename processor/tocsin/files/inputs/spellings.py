"""This module reads numbers and times as spreadsheets write them.

1,234 and 01/02/2024 each have two readings. A file's other cells usually tell which; where they don't, the reader stops
rather than guess.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from tocsin.plugin import DayOrMonth, Field, Type, converter, from_text, has_day_first, quote
from tocsin.plugin._time import SPREADSHEET, DateInDigits
from tocsin.plugin._time_fields import read_time

_NULLS = frozenset({"", "null", "nan", "na", "n/a", "#n/a", "none", "\\n"})

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '\u2019\xa0\u202f]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '\u2019\xa0\u202f]\d{3})+(,\d*)?"),
}
_FRACTION = {mark: re.compile(rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?") for mark in ".,"}
_CURRENCY = re.compile(r"\s?([$\xa3\xa5\u20a0-\u20bf])\s?")
# A spreadsheet's count of days, from 2000 to 2091, or 20250301 with or without 120000.
_DATE_IN_DIGITS = re.compile(r"(3[6-9]|[4-6]\d)\d{3}(?:[.,]\d+)?|20\d\d(0\d|1[0-2])[0-3]\d(\d{6})?")
SHORTENED = r"^[1-9]([.,][0-9]{0,4}[1-9])?E\+[1-9][0-9]$"
"""A spreadsheet saves a long number as it shows it, with six digits at most."""


def lost_digits(cell: str) -> str:
    return f"{quote(cell)} has lost digits in a spreadsheet: import the column as text, and save it again"


class Ambiguous(Exception):
    """A cell has two readings, and the rest of the file doesn't tell which is meant."""


class Spellings:
    """This learns how one file writes its numbers and times, and reads its cells accordingly."""

    def __init__(self) -> None:
        self._decimal_mark: str | None = None
        self._day_first: bool | None = None
        self._currencies: dict[str, str] = {}
        self._dates_in_digits: dict[str, bool] = {}
        """This says whether a field's first cells all look like dates. A count of milliseconds soon would not."""

    @property
    def point(self) -> str:
        """Returns the decimal mark, which is a point until a cell shows otherwise."""
        return self._decimal_mark or "."

    def has_dates_in_digits(self, field: Field) -> bool:
        return self._dates_in_digits.get(field.name, False)

    def _may_have_dates_in_digits(self, field: Field) -> bool:
        is_guessed = field.type is Type.TIMESTAMP and not (field.unit or field.format)
        return is_guessed and field.name not in self._dates_in_digits

    def uninformative(self, field: Field, all_plain: bool) -> str | None:
        """Returns a pattern for the cells that `learn` need not be given, or None if it needs none of them.

        `all_plain` says that each cell is spelt as a program would spell it.
        """
        if self._may_have_dates_in_digits(field):
            return "^$"
        if all_plain and not field.type.is_float:
            return None
        if field.type is Type.TIMESTAMP and self._day_first is None:
            return "^[0-9]{3}"
        if field.type.is_number and self._decimal_mark is None:
            return "^-?([0-9]+|[1-9][0-9]{0,2}[.,][0-9]{3})$"
        return None

    def learn(self, cells: Sequence[str], field: Field) -> None:
        type = field.type
        if self._may_have_dates_in_digits(field) and any(cells):
            self._dates_in_digits[field.name] = all(map(_DATE_IN_DIGITS.fullmatch, filter(None, cells)))
        if type.is_number and self._decimal_mark is None:
            self._decimal_mark = next(filter(None, map(_decimal_mark, cells)), None)
        elif type is Type.TIMESTAMP and self._day_first is None:
            self._day_first = next((told for told in map(has_day_first, cells) if told is not None), None)

    def read(self, cell: str, field: Field) -> Any:
        """Returns the cell's value. Raises ValueError for a bad cell, and Ambiguous."""
        type = field.type
        if type is Type.STRING:
            return cell or None
        if cell.lower() in _NULLS:
            return None
        if type.is_collection and not cell.lstrip().startswith("[" if type.is_list else "{"):
            # `a;b` may be one item or two.
            example = """["a", "b"], or declare a STRING and split() it""" if type.is_list else '{"a": "b"}'
            raise ValueError(f"{quote(cell)} is not a {type.name}: write it in JSON, as in {example}")
        if type.is_collection or field.base64_scale is not None:
            return converter(field)(cell)
        if type.is_number:
            if type.is_whole and re.match(SHORTENED, cell) and cell[1] != "E":  # A bare 1E+12 is a round number.
                raise ValueError(lost_digits(cell))
            if cell.endswith("%"):
                raise ValueError(f"{quote(cell)} may mean that number or a hundredth of it: save it without the %")
            if (sign := _CURRENCY.search(cell)) and self._currencies.setdefault(field.name, sign[1]) != sign[1]:
                raise Ambiguous(f"{quote(cell)} is in another currency than the cells above: save amounts in one")
            return from_text(self._plain_number(_undecorated(cell)), type)
        if type is not Type.TIMESTAMP:
            return from_text(cell, type)
        if re.fullmatch(r"\d[.,]\d+E\+\d+", cell):
            raise ValueError(f"{cell!r} is a spreadsheet's own form of a time: format the column as a date")
        if not (field.unit or field.format) and re.fullmatch(r"\d{5}[.,]\d+", cell):
            raise DateInDigits(cell, SPREADSHEET, field.name)
        if self.has_dates_in_digits(field) and _DATE_IN_DIGITS.fullmatch(cell):
            format = {8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}.get(len(cell), SPREADSHEET)
            cure = f"save dates as 2025-03-01, or declare UNIT 'ms' or FORMAT '{format}'"
            raise Ambiguous(f"{cell!r} may be a date or milliseconds: {cure}")
        try:
            return read_time(field, cell, self._day_first)
        except DayOrMonth as error:
            raise Ambiguous(str(error)) from None

    def _plain_number(self, cell: str) -> str:
        mark = self.point
        if _GROUPED[mark].fullmatch(cell):
            if self._decimal_mark is None and _FRACTION[","].fullmatch(cell):
                raise Ambiguous(
                    f"the comma in {cell!r} may mark decimals or thousands: "
                    "save numbers without grouping, and with a decimal point"
                )
            cell = re.sub(rf"[^-\d{mark}]", "", cell)
        return cell.replace(",", ".") if mark == "," else cell


def _undecorated(cell: str) -> str:
    """Returns the number in narrow digits, with no currency, and with any minus in front."""
    if not cell.isascii():
        cell = "".join(unicodedata.normalize("NFKC", c) if "\uff01" <= c <= "\uff5e" else c for c in cell)
    if (sign := _CURRENCY.search(cell)) and not (cell[: sign.start()].strip("(+-") and cell[sign.end() :].strip(")-")):
        cell = cell[: sign.start()] + cell[sign.end() :]
    if cell.endswith((")", "-")) and (match := re.fullmatch(r"\((.+)\)|(.+)-", cell)):
        return f"-{match[1] or match[2]}"
    return cell.replace("\u2212", "-").replace("\u2013", "-")


def _decimal_mark(cell: str) -> str | None:
    """Returns the mark under which the cell is a number, if there is just one."""
    if cell.isdigit():
        return None
    cell = _undecorated(cell)
    marks = [mark for mark in ".," if _FRACTION[mark].fullmatch(cell) or _GROUPED[mark].fullmatch(cell)]
    return marks[0] if len(marks) == 1 else None
