"""Describes an engine's operators and their state, for `check --explain`."""

from collections.abc import Iterator

from tocsin.engine.engine import Engine
from tocsin.engine.state.columns import BaseCell
from tocsin.engine.state.typed_columns import LogCell, WordCell


def explain(engine: Engine) -> Iterator[str]:
    for space in engine.spaces:
        table, operators = space.table, [each for each in space.pipeline.operators if each.steps or each.cells]
        way = ", after a shuffle" if space.flow.shuffled else ""
        keys = ", ".join(space.flow.roots[0].keys) or "no key"
        yield f"pipeline {space.flow.roots[0].title} by {keys}{way}: at least {table.width * 8:,} bytes a key"
        listed = {name for operator in operators for name in operator.cells}
        shared = [cell for name, cell in table.cells.items() if name not in listed]
        for operator in operators:
            yield f"    {operator.name}"
            yield from _described([table.cells[name] for name in operator.cells])
        yield "    state that its operators share"
        yield from _described(shared)


def _described(cells: list[BaseCell]) -> Iterator[str]:
    for cell in cells:
        if isinstance(cell, WordCell):
            entries = f", and {cell.entries.width * 8:,} for each entry" if isinstance(cell, LogCell) else ""
            yield f"        {cell.name.partition(':')[0]}: {cell.width * 8:,} bytes{entries}"
    if others := [cell.name.partition(":")[0] for cell in cells if not isinstance(cell, WordCell)]:
        yield f"        {', '.join(dict.fromkeys(others))}: only for the keys that have any"
