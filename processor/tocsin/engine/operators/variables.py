"""A VAR is a variable of which each key has its own value."""

from typing import Any

from tocsin.engine.program.steps import step
from tocsin.engine.program.values import Register, kind_of, read
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.typed_columns import WordColumn
from tocsin.language.model.rules import Variable


class VariableColumn(WordColumn):
    """This column holds one variable. A value other than the initial one pins the key."""

    def __init__(self, variable: Variable) -> None:
        field = StateField("value", kind_of(variable.type), variable.initial)
        super().__init__(variable.column_name, [field], pins_key=True)

    def __setitem__(self, slot: int, value: Any) -> None:
        self.fields.set_row(self.place(slot), [value])

    def is_used(self, slot: int) -> bool:
        [value] = self.row(slot)
        # A saved RATIONAL is a list.
        return bool((tuple(value) if isinstance(value, list) else value) != self._blank[0])


@step
def has_changed(cursor: Cursor, offset: int, before: Register) -> bool:
    word, null = read(cursor.record + offset, before.kind)
    return null != (before.null != 0) or (not null and word != before.word)
