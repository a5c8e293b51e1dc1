"""Numbers and times as spreadsheets write them.

1,234 and 01/02/2024 each have two readings. A file's other cells usually tell which; where they
don't, the reader stops rather than guess.
"""

import re
from collections.abc import Iterable
from typing import Any

from tocsin.plugin import DayOrMonth, Field, Type, converter, from_text, has_day_first, parse_time

_NULLS = frozenset({"", "null", "nan", "na", "n/a", "#n/a", "none", "\\n"})

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '\u2019\xa0\u202f]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '\u2019\xa0\u202f]\d{3})+(,\d*)?"),
}
_FRACTION = {mark: re.compile(rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?") for mark in ".,"}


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
            self._day_first = next((told for told in map(has_day_first, cells) if told is not None), None)

    def read(self, cell: str, field: Field) -> Any:
        """Raises ValueError for a bad cell, and Ambiguous."""
        type = field.type
        if type is Type.STRING:
            return cell or None
        if cell.lower() in _NULLS:
            return None
        if field.base64_scale is not None:
            return converter(field)(cell)
        if type.is_number:
            return from_text(self._plain_number(_leading_minus(cell)), type)
        if type is not Type.TIMESTAMP:
            return from_text(cell, type)
        if re.fullmatch(r"\d[.,]\d+E\+\d+", cell) or (not field.unit and re.fullmatch(r"\d{5}[.,]\d+", cell)):
            raise ValueError(f"{cell!r} is a spreadsheet's own form of a time: format the column as a date")
        try:
            return parse_time(cell, field.unit, self._day_first)
        except DayOrMonth as error:
            raise Ambiguous(str(error)) from None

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
