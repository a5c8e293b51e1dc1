"""What all of a worker's partitions share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tocsin.compiler.runtime import Table
from tocsin.engine.records import pack
from tocsin.kafka.decoding import SourceDecoder
from tocsin.kafka.topics import AppTopics
from tocsin.language.expressions import fingerprint
from tocsin.language.plan import Plan
from tocsin.summary import Summary


class App:
    def __init__(self, plan: Plan, tables: Mapping[str, Table], topics: AppTopics, summary: Summary) -> None:
        self.plan = plan
        self.tables = tables
        self.packed_tables = {name: pack(table.rows) for name, table in tables.items()}
        self.fingerprint = fingerprint(plan.text, *self.packed_tables.values())
        self.topics = topics
        self.names = topics.names
        self.summary = summary
        self.decoders = {
            topic: [SourceDecoder(source) for source in plan.sources if source.topic == topic]
            for topic in topics.inputs
        }
        self.encoders: dict[str, Callable[[Sequence[Any]], bytes]] = {
            name: output.format.encoder(plan.streams[name].fields) for name, output in plan.outputs.items()
        }
