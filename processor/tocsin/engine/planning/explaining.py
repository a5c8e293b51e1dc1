"""This module describes an engine's operators and their state, for `check --explain`."""

from collections.abc import Iterator

from tocsin.engine.engine import Engine
from tocsin.engine.state.columns import StateColumn
from tocsin.engine.state.typed_columns import LogColumn, WordColumn


def explain(engine: Engine) -> Iterator[str]:
    """Yields the lines for each task: its operators in the order in which they run, each with its state columns."""
    for task in engine.tasks:
        table, operators = task.table, [each for each in task.pipeline.operators if each.steps or each.state_columns]
        way = ", after a shuffle" if task.stage.shuffled else ""
        keys = ", ".join(task.stage.roots[0].keys) or "no key"
        yield f"pipeline {task.stage.roots[0].title} by {keys}{way}: at least {table.width * 8:,} bytes a key"
        listed = {name for operator in operators for name in operator.state_columns}
        shared = [column for name, column in table.state_columns.items() if name not in listed]
        for operator in operators:
            yield f"    {operator.name}"
            yield from _described([table.state_columns[name] for name in operator.state_columns])
        yield "    state that its operators share"
        yield from _described(shared)


def _described(columns: list[StateColumn]) -> Iterator[str]:
    for column in columns:
        if isinstance(column, WordColumn):
            entries = f", and {column.entries.width * 8:,} for each entry" if isinstance(column, LogColumn) else ""
            yield f"        {column.name.partition(':')[0]}: {column.width * 8:,} bytes{entries}"
    if others := [column.name.partition(":")[0] for column in columns if not isinstance(column, WordColumn)]:
        yield f"        {', '.join(dict.fromkeys(others))}: only for the keys that have any"
