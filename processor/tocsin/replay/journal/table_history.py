"""The history of an app's tables is rebuilt here from its journal, which compaction can't erase."""

from collections.abc import Collection, Iterable

from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.engine.tables.views import view_names
from tocsin.kafka.records.journal import Entry, TableReplay
from tocsin.language.model.plan import Plan
from tocsin.plugin import TIME_MIN


def need_history(plan: Plan) -> set[str]:
    """Returns the tables that are read after a shuffle or by several sources, so that offsets can't place changes."""
    sources = {source.name for source in plan.sources}
    return {table for (table, origin), name in view_names(plan).items() if name != table or origin not in sources}


def journalled_history(plan: Plan, names: Collection[str], entries: Iterable[Entry]) -> TableHistory:
    """Returns the history of the named tables.

    It has no tables if the journal doesn't say when their changes reached Kafka, which version 1 doesn't.
    """
    history = TableHistory({name: LookupTable(plan.tables[name]) for name in names}, backdates=False)
    if not names:
        return history
    replay, copied, latest = TableReplay(), set[str](), TIME_MIN
    for entry in entries:
        if entry.kind != "TableRows" or (name := entry.fields["table"]) not in names:
            continue
        if (rows := replay.take(entry.fields)) is None or not (entry.fields["whole"] or name in copied):
            continue
        if not entry.fields["whole"]:
            for key, row, arrival in rows:
                if arrival is None:
                    return TableHistory({})
                history.put(name, key, row, arrival)
                latest = max(latest, arrival)
        elif name in copied:
            for key, row in (dict.fromkeys(history.tables[name].rows) | {key: row for key, row, _ in rows}).items():
                history.put(name, key, row, latest)
        else:
            copied.add(name)
            for key, row, _ in rows:
                history.tables[name].put(key, row)
    return history
