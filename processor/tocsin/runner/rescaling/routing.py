"""Finds the partition that holds a key's state. That needs no knowledge of the producers' partitioner."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from confluent_kafka import Message

from tocsin.columns import Key
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.source_time import task_name_of
from tocsin.engine.state.rescaling import held_keys
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet
from tocsin.language.model.sources import Source
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Stream

_MOST_REMEMBERED = 2**18


class Anchor(NamedTuple):
    """Names what decides the partition of some state: a key of a source's messages, or a key of the shuffle's rows."""

    stream: Stream
    key: Key
    shuffled: bool = False


class Anchors:
    """Finds the anchor of a message or of some state. Sources that are computed together have their keys' state
    together, so one of them stands for all.
    """

    def __init__(self, plan: Plan) -> None:
        self._stages = {stage.task_name: stage for stage in plan.stages}
        self._feeders = {name: stage for stage in plan.stages for name in stage.own}
        keyed = [source for source in plan.sources if source.topic and source.keys]
        self._sources = {task_name_of(source): source for source in keyed}
        self._leaders = {source.name: source for source in keyed}
        for stage in (stage for stage in plan.stages if not stage.shuffled):
            together = [self._leaders[root.name] for root in stage.roots if root.name in self._leaders]
            self._leaders |= {name: together[0] for name, leader in self._leaders.items() if leader in together}

    def stands_for(self, source: Source) -> Source:
        return self._leaders[source.name]

    def of_messages(self, decoder: SourceDecoder, keys: Sequence[bytes | None]) -> list[Anchor | None]:
        """Returns the anchor for each key that `decoder.keys.of` has given, or None for one that can't be read."""
        decoded, stream = decoder.keys.decode(keys), self.stands_for(decoder.source)
        found: list[Any] = decoded.columns[0] if len(decoded.columns) == 1 else list(zip(*decoded.columns, strict=True))
        return [None if n in decoded.refused else Anchor(stream, key) for n, key in enumerate(found)]

    def of(self, task_name: str, key: Key) -> Anchor | None:
        """Returns the anchor of a task's key, or None for state that has no key, which stays where it is."""
        if task_name in self._sources:
            return Anchor(self.stands_for(self._sources[task_name]), key)
        return self._of_stage(self._stages[task_name], key) if task_name in self._stages else None

    def _of_stage(self, stage: Stage, key: Key) -> Anchor | None:
        root = max(stage.roots, key=lambda root: len(root.keys))
        if stage.shuffled:
            return Anchor(root, key, shuffled=True)
        if isinstance(root, Inlet):  # It stays with the stage that feeds it, whose key is a part of its own.
            names = [each.fingerprint for each in root.keys.values()]
            parts = dict(zip(names, key if isinstance(key, tuple) else (key,), strict=True))
            wanted = [each.fingerprint for each in root.outlet.keys.values()]
            if len(wanted) <= len(parts) and set(wanted) <= set(parts):
                key = parts[wanted[0]] if len(wanted) == 1 else tuple(parts[name] for name in wanted)
            return self._of_stage(self._feeders[root.outlet.name], key)
        return Anchor(self._leaders[root.name], key) if root.name in self._leaders else None


class Router:
    """Finds each message's home. A key that has no state yet may go anywhere, as long as all its records go there."""

    def __init__(self, anchors: Anchors, widths: Mapping[str, int]) -> None:
        """`widths` says for each topic over how many partitions its keys' state is spread."""
        self.holders: Mapping[Anchor, set[int]] = {}
        """The partitions that had state for each key at the last survey. Nearly always there is one."""
        self._anchors, self._widths = anchors, widths
        self._homes: dict[Anchor, int] = {}
        self._by_bytes: dict[str, dict[bytes | None, int]] = {}
        """For each topic, the homes of the keys that were last seen. It saves decoding them for each record."""

    def survey(self, engines: Iterable[Engine], forget_unheld: bool) -> None:
        """Looks where the keys' state is. With `forget_unheld`, keys that have none may now go elsewhere."""
        holders: defaultdict[Anchor, set[int]] = defaultdict(set)
        for engine in engines:
            for task_name, key in held_keys(engine):
                if (anchor := self._anchors.of(task_name, key)) and not anchor.shuffled:
                    holders[anchor].add(engine.partition)
        self.holders, self._by_bytes = dict(holders), {}
        if forget_unheld:
            self._homes = {}
        self._homes.update({anchor: min(numbers) for anchor, numbers in holders.items()})

    def route(self, decoders: Sequence[SourceDecoder], messages: Sequence[Message]) -> list[int]:
        """Returns the partition for each message.

        They are of one topic, and the decoders must be ready for them. A backfill's thread calls it too.
        """
        topic, keys = decoders[0].source.topic or "", list(map(Message.key, messages))
        if len(known := self._by_bytes.get(topic, {})) > _MOST_REMEMBERED or not known:
            known = self._by_bytes[topic] = {}
        homes = [known.get(key, -1) for key in keys]
        new = [n for n, home in enumerate(homes) if home < 0]
        keyed = [decoder for decoder in decoders if decoder.source.keys and new]
        unknown = Messages.of([messages[n] for n in new])
        found = [self._anchors.of_messages(decoder, decoder.keys.of(unknown)) for decoder in keyed]
        for n, *each in zip(new, *found, strict=True):
            anchors = [anchor for anchor in each if anchor]
            homes[n] = self._home(messages[n].partition() or 0, self._widths[topic], anchors)
            if anchors and all(len(self.holders.get(anchor, ())) <= 1 for anchor in anchors):
                known[keys[n]] = homes[n]
        return homes

    def _home(self, number: int, width: int, anchors: Sequence[Anchor]) -> int:
        if any(number in self.holders.get(anchor, ()) for anchor in anchors):
            return number
        home = next((self._homes[anchor] for anchor in anchors if anchor in self._homes), number % width)
        homes = [self._homes.setdefault(anchor, home) for anchor in anchors]
        return homes[0] if homes else home
