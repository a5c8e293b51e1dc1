"""An `App` returns tables, and objects that are typed forms of what the commands print with --json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import msgspec

from tocsin.api.table import Table
from tocsin.plugin import Field

Rows = Sequence[Sequence[Any]]
"""These rows have their values as the engine holds them."""


@dataclass(frozen=True, kw_only=True)
class Shown:
    json: dict[str, Any] = field(repr=False, compare=False)
    """This is the same as the command prints with --json."""

    @classmethod
    def of(cls, json: Mapping[str, Any], **more: Any) -> Self:
        """Makes the object from its JSON, whose times become aware datetimes, and from any further attributes."""
        return msgspec.convert({**json, **more, "json": json}, cls)


def table_of(fields: Sequence[Field], rows: Rows) -> Table:
    return Table(partial(arrow_columns, fields, rows))


def arrow_columns(fields: Sequence[Field], rows: Rows) -> Mapping[str, Any]:
    from tocsin.api.arrays import columns_of  # A command only prints, and need not wait for Arrow.

    return columns_of(fields, rows)
