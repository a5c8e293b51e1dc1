"""Holds what all of a worker's partitions share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Message

from tocsin.common.clock import Clock
from tocsin.delivery.correlation.correlator import RoutedLabels, nothing_routed
from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import Address
from tocsin.engine.tables.history import TableHistory
from tocsin.files.inputs.tables import Held
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.inputs.formats import read_schemas
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.topics.app_topics import AppTopics
from tocsin.language.model.expressions import fingerprint
from tocsin.language.model.plan import Plan
from tocsin.runner.backfill.routed import Route
from tocsin.runner.startup.codecs import Codecs
from tocsin.runner.startup.options import Options
from tocsin.runner.stored_rules import StoredRules
from tocsin.schemas.msgpack import pack


def plan_fingerprint(plan: Plan, held: Held) -> str:
    """Returns a digest of the plan's text and of the files that the plan reads."""
    signals = [pack(table.rows) for table in held.signals.values()]
    tables = [lookup.digest for lookup in held.lookups.values() if lookup.table.file]
    return fingerprint(plan.text, *signals, *tables, *read_schemas(plan.schema_files).values())


@dataclass(eq=False, repr=False)
class App:
    """Holds the plan, the topics and the settings of an app, as one worker found them at its set-up."""

    cluster: Cluster
    plan: Plan
    held: Held
    topics: AppTopics
    summary: Summary
    codecs: Codecs
    rules: StoredRules
    options: Options
    priority: Callable[[Address, Any], int]
    """Returns the delivery queue of an effect, from its address and its payload."""
    clock: Clock
    """The loop, its partitions and its commits read the time only from here."""
    relay: Address | None = None
    """A destination that gets every listed firing, whatever its rule does."""
    route: Route | None = None
    """During a rescaling, this finds the partitions that have the state of some messages' keys."""
    routed_labels: RoutedLabels = nothing_routed

    def __post_init__(self) -> None:
        self.names = self.topics.names
        self.deployed = DeploymentLog(self.cluster, self.names)
        """The log of plans. `Deployment` reads it, and keeps it up to date."""
        self.deleted_inputs = [name for name, topic in self.topics.inputs.items() if not topic.partitions]
        self.source_tps = [tp for t in self.topics.inputs.values() if t.name != self.names.shuffle for tp in t.tps]
        self.tables, self.lookups = self.held
        self.table_history = TableHistory({name: lookup for name, lookup in self.lookups.items() if lookup.table.topic})
        self.packed_tables = {name: pack(table.rows) for name, table in self.tables.items()}
        self.schemas = read_schemas(self.plan.schema_files)
        self.fingerprint = plan_fingerprint(self.plan, self.held)
        self.decoders = {t: [d for d in self.codecs.decoders if d.source.topic == t] for t in self.topics.inputs}
        self.sources_of = {topic: [d.source.name for d in decoders] for topic, decoders in self.decoders.items()}
        """For each input topic, the names of the sources that read it."""
        # Opened now, so that a Schema Registry that is away fails the set-up, and not a commit.
        self.encoders, self.key_encoders = self.codecs.encoders, self.codecs.key_encoders

    def can_decode(self, topic: str, messages: Sequence[Message]) -> bool:
        """Returns False while a schema is awaited. The worker then holds the messages, and sees to its other duties."""
        return all(decoder.ready(messages) for decoder in self.decoders.get(topic, ()))
