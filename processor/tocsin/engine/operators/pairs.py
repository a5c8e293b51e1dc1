"""The operator `a + b` adds the key's latest record of b, its partner, to each record of a."""

from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.operators.storing import field_at, write_fields
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.typed_columns import WordColumn
from tocsin.language.model.relations import Paired


def add_pair(paired: Paired, pipeline: Pipeline) -> None:
    """Adds the step that stores each record of b in the key's state, and says where the pair's fields are.

    A pair has a record exactly when a has one, so it shares a's sequence and needs no flag of its own.
    """
    partner = paired.inputs[1]
    named = zip(partner.column_ids, partner.columns, strict=True)
    fields = [StateField("present"), *(StateField(id, kind_of_value(c.value), c.null) for id, c in named)]
    with pipeline.operator(f"partner from {partner.title}", partner):
        column = pipeline.state.add(WordColumn(f"partner:{paired.name}", fields, pins_key=True), partner)
        pipeline.state.partners[paired] = column
        store_partner(paired, column, pipeline.cursor, pipeline.expressions)
    define_pair(paired, column, pipeline.cursor, pipeline.expressions)


def store_partner(paired: Paired, column: WordColumn, cursor: Cursor, expressions: Expressions) -> None:
    values = [expressions.program.number(1), *expressions.columns(paired.inputs[1])]
    expressions.program.add(write_fields, cursor, column.offset, column.fields, values)


def define_pair(paired: Paired, column: WordColumn, cursor: Cursor, expressions: Expressions) -> None:
    """Tells expressions where the pair's fields are: first those of a, and then the partner's in the state column."""
    own = [column.value for column in paired.inputs[0].columns]
    expressions.define(paired, own)
    for n in range(len(paired.inputs[1].columns)):
        expressions.fields[paired.name, len(own) + n] = field_at(cursor, column, 1 + n)
