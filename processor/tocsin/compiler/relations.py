"""Unions, pairs, lookups and indexes: one slot's code for each."""

import ast
from collections.abc import Sequence

from tocsin.compiler.code import Block
from tocsin.compiler.slot import Slot
from tocsin.language.expressions import Expression
from tocsin.language.relations import Index, LookedUp, Paired, Union
from tocsin.language.streams import Stream

MISSES = "lookup_misses"


def add_union(union: Union, slot: Slot) -> None:
    code, (left, right) = slot.code, map(slot.flag, union.inputs)
    rows = [row_of(values, parent, slot) for values, parent in zip(union.sides, union.inputs, strict=True)]
    flag = slot.flags[union] = code.local("present")
    holes = {"FLAG": flag, "LEFT": left, "RIGHT": right, "LEFT_ROW": rows[0], "RIGHT_ROW": rows[1]}
    holes["FIELDS"] = code.tuple(slot.values.new_locals(union, range(len(union.columns))))
    if not union.overlaps:
        slot.body += code.statements("if FLAG := LEFT or RIGHT: FIELDS = LEFT_ROW if LEFT else RIGHT_ROW", **holes)
        return
    # The right side's records wait for later passes, until no earlier stream can give the left side another.
    holes["QUEUE"] = code.local("queue")
    slot.prologue += code.statements("QUEUE = []", **holes)
    slot.body += code.statements(
        """
        if RIGHT:
            QUEUE.append(RIGHT_ROW)
        if FLAG := LEFT or bool(QUEUE and not again):
            FIELDS = LEFT_ROW if LEFT else QUEUE.pop(0)
        again = again or bool(QUEUE)
        """,
        **holes,
    )


def add_pair(paired: Paired, slot: Slot) -> None:
    partner, partners = paired.inputs[1], slot.runtime.partners(paired)
    row = row_of([column.value for column in partner.columns], partner, slot)
    slot.add(partner, slot.code.statements("PARTNERS[number] = ROW", PARTNERS=partners, ROW=row))
    nulls = tuple(column.null for column in partner.columns)
    _widen(paired, slot.code.expression("PARTNERS[number] or NULLS", PARTNERS=partners, NULLS=nulls), slot)


def add_lookup(stream: LookedUp, slot: Slot) -> None:
    code = slot.code
    slot.add_windows(stream.match.values)
    values = [slot.expressions.compile(value) for value in stream.match.values]
    row, subject = code.local("row"), f"{stream.table.name} in {stream.owner}"
    find = code.statements(
        """
        ROW = FIND(PROBE)
        if ROW is None:
            ROW = NULLS
            MISSES[0] += 1
        """,
        ROW=row,
        FIND=slot.runtime.finder(stream),
        PROBE=values[0] if len(values) == 1 else code.tuple(values),
        NULLS=tuple(column.null for column in stream.table.columns),
        MISSES=[0] if slot.runtime.expects_misses(stream) else slot.symptom(MISSES, subject, stream),
    )
    slot.add(stream, find)
    _widen(stream, code.tuple([code.expression("ROW[N]", ROW=row, N=n) for n in stream.places]), slot)


def add_index(index: Index, slot: Slot) -> None:
    code, parent, entries = slot.code, index.inputs[0], slot.runtime.entries(index)
    row = row_of([column.value for column in parent.columns], parent, slot)
    *fields, expired = slot.values.new_locals(index, range(len(index.columns)))
    slot.flags[index] = code.local("present")
    slot.body += code.statements(
        """
        FLAG = EXPIRED = EXPIRING
        if FLAG:
            FIELDS = ENTRIES[number][2]
            ENTRIES[number] = None
        elif PARENT:
            entry = ENTRIES[number]
            if entry is None or time >= entry[0]:
                FLAG = True
                FIELDS = row = ROW
                ENTRIES[number] = time, present, row
                if entry is None or TTL_VARIES or entry[1] > present:
                    WATCH(number)
        """,
        FLAG=slot.flags[index],
        EXPIRED=expired,
        EXPIRING=slot.expiring[index],
        FIELDS=code.tuple(fields),
        ENTRIES=entries.values,
        PARENT=slot.flag(parent),
        ROW=row,
        TTL_VARIES=index.ttl_column is not None,
        WATCH=entries.watch,
    )


def row_of(values: Sequence[Expression], stream: Stream, slot: Slot) -> ast.Tuple:
    """A tuple, which can be built wherever the stream has a record."""
    block = Block()
    row = slot.code.tuple([slot.values.whole(value, block) for value in values])
    slot.add(stream, block)
    return row


def _widen(stream: Stream, added: ast.expr, slot: Slot) -> None:
    parent, block = stream.inputs[0], Block()
    for position, column in enumerate(parent.columns):
        slot.values.define(stream, position, column.value, block)
    if names := slot.values.new_locals(stream, range(len(parent.columns), len(stream.columns))):
        block += slot.code.statements("FIELDS = ADDED", FIELDS=slot.code.tuple(names), ADDED=added)
    slot.add(stream, block)
