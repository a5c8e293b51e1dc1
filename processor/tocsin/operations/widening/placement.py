"""The partition that each key's state belongs in."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Message

from tocsin.compiler.runtime import Key
from tocsin.engine.parcels import encode_key, partition_of
from tocsin.errors import RunError, UsageError
from tocsin.kafka.decoding import SourceDecoder
from tocsin.kafka.feeding import tombstone_keys
from tocsin.language.flows import Flow
from tocsin.language.plan import Plan
from tocsin.language.relations import Inlet
from tocsin.language.sources import Source
from tocsin.plugin import quote

Partitioner = Callable[[bytes, int], int]

_STRAYS = 0.01
"""The share of keys that may be out of place, as when someone has sent a record by hand."""


def _fnv1a(key: bytes, partitions: int) -> int:
    mixed = 0x811C9DC5
    for byte in key:
        mixed = (mixed ^ byte) * 0x01000193 & 0xFFFFFFFF
    return min(mixed, 2**32 - mixed) % partitions


PARTITIONERS: dict[str, Partitioner] = {
    "murmur2": partition_of,
    "crc32": lambda key, partitions: zlib.crc32(key) % partitions,
    "fnv1a": _fnv1a,
}


@dataclass(frozen=True)
class Growth:
    before: int
    after: int
    partitioner: Partitioner = partition_of

    def homes(self, key: bytes | None) -> tuple[int, int]:
        return self.partitioner(key or b"", self.before), self.partitioner(key or b"", self.after)


class Placement:
    def __init__(self, plan: Plan, shuffle: Growth) -> None:
        self.topics: dict[str, Growth] = {}
        """Those that have grown, and whose records have keys."""
        self._shuffle = shuffle
        self._flows = {flow.space: flow for flow in plan.flows}
        self._owners = {name: flow for flow in plan.flows for name in flow.own}

    def source_of(self, space: str) -> Source | None:
        """The one whose messages' keys are the space's keys, if they are."""
        flow = self._flows.get(space)
        roots = flow.roots if flow and not flow.shuffled else ()
        return next((root for root in roots if isinstance(root, Source) and root.topic and root.keys), None)

    def takes_flushes(self, space: str) -> bool:
        return space in self._flows and any(root.holdback for root in self._flows[space].roots)

    def homes(self, space: str, key: Key) -> tuple[int, int] | None:
        """Before and after. None where the key doesn't decide, or nothing has changed."""
        flow: Flow | None = self._flows.get(space)
        if flow is None:
            return None
        root = max(flow.roots, key=lambda root: len(root.keys))
        if flow.shuffled:
            return self._shuffle.homes(encode_key(root, key))
        if isinstance(root, Inlet):  # It stays with the flow that feeds it, whose key is a part of its own.
            parts = dict(zip((k.fingerprint for k in root.keys.values()), _parts(key), strict=True))
            wanted = [k.fingerprint for k in root.outlet.keys.values()]
            if len(wanted) <= len(parts) and set(wanted) <= set(parts):
                key = parts[wanted[0]] if len(wanted) == 1 else tuple(parts[name] for name in wanted)
            return self.homes(self._owners[root.outlet.name].space, key)
        source = self.source_of(space)
        growth = self.topics.get(source.topic or "") if source else None
        return growth.homes(encode_key(source, key)) if source and growth else None


def find_partitioner(
    decoder: SourceDecoder,
    growth: Growth,
    sample: Sequence[Message],
    kept: Iterable[tuple[bytes | None, int]],
    named: str | None,
) -> str:
    """The one that explains where the newest records are, and the keys that are `kept` in the state."""
    topic, keyed = decoder.source.topic, [message for message in sample if message.key()]
    for message in keyed:
        for key in tombstone_keys(decoder, [message]):
            if encode_key(decoder.source, key) != message.key():
                raise RunError(
                    f"the keys of {topic} are not spelled as plain text, or as JSON with no spaces and the fields in "
                    f"their declared order, so where each has moved is unknown: {quote(repr(message.key()))}"
                )
    seen = {(message.key(), message.partition() or 0, 2) for message in keyed} | {(key, n, 1) for key, n in kept}
    trials: Mapping[str, Growth] = {
        name: Growth(growth.before, growth.after, partitioner)
        for name, partitioner in PARTITIONERS.items()
        if named in (None, name)
    }
    fitting = [
        name
        for name, trial in trials.items()
        if sum(n not in trial.homes(key)[:either] for key, n, either in seen) <= _STRAYS * len(seen)
    ]
    if not fitting:
        raise RunError(
            f"the keys of {topic} are not where {' or '.join(trials)} puts them, so their state can't follow"
        )
    if len(fitting) > 1:
        raise UsageError(f"{topic} has too few keys to tell its producers' partitioner: give --partitioner")
    return fitting[0]


def _parts(key: Key) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)
