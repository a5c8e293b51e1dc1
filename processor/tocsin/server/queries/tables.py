"""This module loads the tables that queries look up: from their topics, or for a file, from the workers' journal."""

from collections.abc import Callable, Mapping
from typing import Any

from tocsin.common.clock import Every
from tocsin.common.errors import RunError, UsageError
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.inputs.tables import Change, TableReader
from tocsin.kafka.records.journal import TableReplay, read_journal
from tocsin.kafka.topics.app_topics import Names
from tocsin.server.queries.state import AppState, Changes

Checkpoint = Mapping[str, Any]
_NOT_JOURNALLED = "it is a file of the workers', and the journal has no copy until one of them runs"


class Tables:
    """Keeps the wanted tables up to date. One that can't be had fails only the queries that need it."""

    def __init__(
        self, cluster: Cluster, names: Names, registry: Registry, state: AppState, wanted: list[str], first: Checkpoint
    ) -> None:
        """`first` is the checkpoint of partition 0, which has the digests of the files."""
        self._cluster, self._names, self._registry, self._state = cluster, names, registry, state
        tables, digests, self._copied = state.plan.tables, first.get("tables", {}), first.get("tables_copied")
        self._files = {name: digests.get(name) for name in wanted if tables[name].topic is None}
        self._topics = {name: tables[name] for name in wanted if tables[name].topic}
        self._reader: TableReader | None = None
        self._checks = Every(30)

    def load(self, while_waiting: Callable[[], None]) -> None:
        state = self._state
        self.load_topics(while_waiting)
        if self._files:
            replay, files = TableReplay(), {name: state.tables[name] for name in self._files}
            for entry in read_journal(self._cluster, self._names, 0):
                if entry.kind == "TableRows" and entry.fields["table"] in files:
                    replay.apply(entry.fields, files)
                while_waiting()
            state.missing_tables |= {n: _NOT_JOURNALLED for n in files if files[n].digest != self._files[n]}

    def load_topics(self, while_waiting: Callable[[], None]) -> None:
        """Reads the tables that have topics from their start. It may be called again after `close`."""
        state = self._state
        # The reader changes copies of its own, so that it needs no lock while it waits for Kafka.
        copies = {name: LookupTable(table) for name, table in self._topics.items()}
        for name, table in self._topics.items():
            state.tables[name] = LookupTable(table)
            state.missing_tables.pop(name, None)
        try:
            self._reader = TableReader(self._cluster, self._names.app, copies, self._registry)
        except (UsageError, RunError) as error:
            state.missing_tables |= dict.fromkeys(copies, str(error))
        else:
            self._reader.load(_leave_to_the_workers, while_waiting)
            state.apply(Changes(tables={name: list(copy.rows.items()) for name, copy in copies.items()}))

    def poll(self) -> dict[str, list[Change]]:
        if self._reader is None:
            return {}
        if self._checks.due():
            self._reader.find_partitions()
        return {name: changes for name, changes in self._reader.poll(_leave_to_the_workers).items() if changes}

    def files_changed(self, checkpoint: Checkpoint) -> bool:
        """Returns whether the workers have another version of a file, or have journalled one that was missing."""
        missing = self._files.keys() & self._state.missing_tables.keys()
        changed = any(checkpoint.get("tables", {}).get(name) != digest for name, digest in self._files.items())
        return changed or bool(missing and checkpoint.get("tables_copied") != self._copied)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None


def _leave_to_the_workers(*_: object) -> None:
    """Ignores a bad row, since the workers make a dead letter of it."""
