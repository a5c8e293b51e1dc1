"""What all of a worker's partitions share."""

from collections.abc import Callable, Sequence
from typing import Any

from confluent_kafka import Message

from tocsin.common.clock import wall as wall
from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import Address
from tocsin.engine.tables.history import TableHistory
from tocsin.files.inputs.tables import Held
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.formats import read_schema
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.topics.app_topics import AppTopics
from tocsin.language.model.expressions import fingerprint
from tocsin.language.model.plan import Plan
from tocsin.runner.reading.idleness import Waits
from tocsin.runner.startup.codecs import Codecs
from tocsin.runner.stored_rules import StoredRules
from tocsin.schemas.msgpack import pack


def plan_fingerprint(plan: Plan, held: Held) -> str:
    """It covers the plan's text and the files that the plan reads."""
    signals = [pack(table.rows) for table in held.signals.values()]
    tables = [lookup.digest for lookup in held.lookups.values() if lookup.table.file]
    schemas = {file.name: read_schema(file) for file in plan.schema_files}
    return fingerprint(plan.text, *signals, *tables, *schemas.values())


class App:
    def __init__(
        self, plan: Plan, held: Held, topics: AppTopics, summary: Summary, codecs: Codecs, rules: StoredRules
    ) -> None:
        self.plan = plan
        self.tables, self.lookups = held
        self.table_history = TableHistory({name: lookup for name, lookup in self.lookups.items() if lookup.table.topic})
        self.packed_tables = {name: pack(table.rows) for name, table in self.tables.items()}
        self.schemas = {file.name: read_schema(file) for file in plan.schema_files}
        self.fingerprint = plan_fingerprint(plan, held)
        self.rules = rules
        self.topics = topics
        self.names = topics.names
        self.summary = summary
        self.waits = Waits()
        self.warm_up: int | None = None
        """How far back a warming reads, if not as far as the durations add up to. 0 turns it off."""
        self.stops_on_input_change = False
        self.notify: str | None = None
        """The sink for the app's own troubles."""
        self.deployed: DeploymentLog | None = None
        """Only a worker has it, since only a worker brings a new plan."""
        self.priority: Callable[[Address, Any], int] = lambda address, payload: 0
        """Gives the queue of the outbox for an effect with that payload."""
        self.route: Callable[[Sequence[SourceDecoder], Sequence[Message]], list[int]] | None = None
        """During a rescaling, it gives for some messages of one topic the partitions that have their keys' state."""
        self.relay: Address | None = None
        """A destination that gets every listed firing, whatever its rule does."""
        self.decoders = {
            name: [each for each in codecs.decoders if each.source.topic == name] for name in topics.inputs
        }
        self.encoders, self.key_encoders = codecs.encoders, codecs.key_encoders

    def can_decode(self, topic: str, messages: Sequence[Message]) -> bool:
        """False while a schema is awaited. The worker then holds the messages, and gets on with its other duties."""
        return all(decoder.ready(messages) for decoder in self.decoders.get(topic, ()))
