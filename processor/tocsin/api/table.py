"""A `Table` holds a part of a result, and hands it to pandas, Polars or Arrow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from html import escape
from numbers import Integral
from typing import TYPE_CHECKING, Any, overload

from tocsin.plugin import did_you_mean, format_time, from_datetime

if TYPE_CHECKING:
    import pandas  # type: ignore[import-untyped,unused-ignore]
    import polars

_ROWS_SHOWN, _COLUMNS_SHOWN, _LONGEST_CELL = 20, 40, 40


class Table:
    """A table has named and typed columns, also when it has no rows. Iterating over it gives a dict for each row."""

    def __init__(self, make_columns: Callable[[], Mapping[str, Any]]) -> None:
        """`make_columns` returns Arrow's arrays by name. It is called when they are first needed."""
        self._make_columns = make_columns

    @cached_property
    def _arrow(self) -> Any:
        import pyarrow as pa

        return pa.table(dict(self._make_columns()))

    @property
    def columns(self) -> list[str]:
        return list(self._arrow.column_names)

    def to_arrow(self) -> Any:
        """Returns a `pyarrow.Table`."""
        return self._arrow

    def to_pandas(self) -> "pandas.DataFrame":
        """Returns a pandas frame. Whole numbers and truth values with a NULL among them get a nullable type."""
        import pandas
        import pyarrow as pa

        frame: pandas.DataFrame = self._arrow.to_pandas(maps_as_pydicts="strict")
        nullable = {pa.int64(): pandas.Int64Dtype(), pa.bool_(): pandas.BooleanDtype()}
        for name, column in zip(self.columns, self._arrow.columns, strict=True):
            if column.null_count and column.type in nullable:  # As floats, long numbers would lose digits.
                frame[name] = column.to_pandas(types_mapper=nullable.get)
        return frame

    def to_polars(self) -> "polars.DataFrame":
        import polars

        return polars.DataFrame(self._arrow)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._arrow.__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return len(self._arrow)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._arrow.to_batches(max_chunksize=4096):
            yield from batch.to_pylist(maps_as_pydicts="strict")

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the columns, and not the plan that they are made from."""
        return vars(self) | {"_arrow": self._arrow, "_make_columns": None}

    @overload
    def __getitem__(self, place: str) -> list[Any]: ...
    @overload
    def __getitem__(self, place: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, place: slice) -> "Table": ...
    def __getitem__(self, place: str | int | slice) -> Any:
        """Returns the column of that name as a list, the row of that number as a dict, or a table of some rows."""
        if isinstance(place, slice):
            part = self._arrow[place]
            return Table(lambda: dict(zip(part.column_names, part.columns, strict=True)))
        if not isinstance(place, str):
            if not isinstance(place, Integral):
                raise TypeError("a table takes a column's name, a row's number or a slice: for more, use to_pandas()")
            if not -len(self) <= place < len(self):
                raise IndexError(f"there is no row {place} in a table of {self._size()}")
            return self._arrow.slice(range(len(self))[place], 1).to_pylist(maps_as_pydicts="strict")[0]
        if place not in self.columns:
            hint = did_you_mean(place, self.columns) or f"it has {', '.join(self.columns)}"
            raise KeyError(f"the table has no column {place}: {hint}")
        return self._arrow[place].to_pylist(maps_as_pydicts="strict")

    def __repr__(self) -> str:
        return "\n".join([*aligned(self._cells()), f"[{self._size()}]"])

    def _repr_html_(self) -> str:
        head, *body = self._cells()
        rows = "".join(_html_row(row, "td") for row in body)
        return f"<table><thead>{_html_row(head, 'th')}</thead><tbody>{rows}</tbody></table><p>{self._size()}</p>"

    def _size(self) -> str:
        rows, columns = len(self), len(self.columns)
        return f"{rows:,} row{'s' * (rows != 1)}, {columns:,} column{'s' * (columns != 1)}"

    def _cells(self) -> list[list[str]]:
        """Returns the header, and the first and last rows. An ellipsis stands for what is left out."""
        names, half = self.columns[:_COLUMNS_SHOWN], _ROWS_SHOWN // 2
        places = range(len(self)) if len(self) <= _ROWS_SHOWN else [*range(half), *range(-half, 0)]
        rows = [[_cell(row[name]) for name in names] for row in (self[place] for place in places)]
        if len(self) > _ROWS_SHOWN:
            rows.insert(half, ["…"] * len(names))
        return [row + ["…"] * (len(self.columns) > len(names)) for row in (list(map(_cell, names)), *rows)]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns a line for each row, with the cells in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _cell(value: Any) -> str:
    text = format_time(from_datetime(value)) if isinstance(value, datetime) else "" if value is None else str(value)
    text = text if text.isprintable() else repr(text)[1:-1]
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"


def _html_row(cells: list[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
