"""This module encodes firings, failures, files and dead letters, and makes each fit a message of `room` bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from tocsin.common.clock import wall
from tocsin.common.errors import RunError
from tocsin.engine.outputs import Address, FailedAction, Fired
from tocsin.plugin import Firing
from tocsin.schemas import avro

_CUT_MARK = "...[cut]"
_HEADROOM = 4096
"""This many bytes are enough for a record's fields other than its one large value."""
_fields_of_a_firing = itemgetter(*Firing.__slots__)


class Effect(NamedTuple):
    """What one action wants done for a firing, with its number in its destination's queue."""

    address: Address
    sequence: int
    payload: Any


def encode_firing(fired: Fired, effects: Sequence[Effect], room: int) -> bytes:
    """Encodes a firing with its effects, and cuts long values until it fits. Raises RunError if it can't."""
    firing, limit = fired.firing, room
    while len(data := _encode_firing(firing, fired.listed, effects)) > room:
        limit //= 2
        if limit >= 64:
            record, annotations = _cut(firing.record, limit), _cut(firing.annotations, max(limit, 1024))
            firing = replace(firing, record=record, annotations=annotations, cut=True)
            # Payloads say what to do, so they give way last.
            effects = [e._replace(payload=_cut(e.payload, max(limit * 8, room // 8))) for e in effects]
        elif firing.record:
            firing = replace(firing, record={}, digits={})
        else:
            remedy = "raise the topic's max.message.bytes"
            raise RunError(f"a firing of {firing.rule} can't be cut to fit a message: {remedy}")
    return data


def _encode_firing(firing: Firing, listed: bool, effects: Sequence[Effect]) -> bytes:
    """Names each field, since this runs for every firing, and a loop over the fields is slower."""
    return avro.encode(
        "firing",
        id=firing.id,
        episode=firing.episode,
        rule=firing.rule,
        stream=firing.stream,
        key=_json(firing.key),
        index=firing.index,
        time=firing.time,
        status=firing.status,
        record=_json(firing.record),
        digits=firing.digits,
        annotations=firing.annotations,
        reason=firing.reason,
        cut=firing.cut,
        rule_version=firing.rule_version,
        update=firing.update,
        listed=listed,
        effects=[
            {"action": action, "target": target, "sequence": sequence, "payload": _json(payload)}
            for (action, target), sequence, payload in effects
        ],
    )


def decode_firing(data: bytes) -> tuple[Firing, bool, list[Effect]]:
    """Returns the firing, whether it is listed, and its effects."""
    record = avro.decode("firing", data)
    record["key"], record["record"] = msgspec.json.decode(record["key"]), msgspec.json.decode(record["record"])
    effects = [
        Effect(Address(e["action"], e["target"]), e["sequence"], msgspec.json.decode(e["payload"]))
        for e in record["effects"]
    ]
    return Firing(*_fields_of_a_firing(record)), record["listed"], effects


def failure_fields(
    address: Address, subject: str, reason: str, firing: Firing | None, payload: Any, room: int
) -> dict[str, Any]:
    """Returns the fields of a failed list's entry for an effect that could not be delivered."""
    fields = address._asdict() | {"subject": subject, "reason": reason[:1000], "time": wall(), "closed": False}
    effects = [Effect(address, 0, payload)]
    return fields | {"firing": encode_firing(Fired(firing, []), effects, room - 2 * _HEADROOM) if firing else None}


def failed_action_fields(failed: FailedAction, room: int) -> dict[str, Any]:
    """Returns the fields of a failed list's entry for an action that failed, and so made no effect."""
    address, firing, reason = failed
    fields = failure_fields(address, firing.id, reason, None, None, room)
    return fields | {"firing": encode_firing(Fired(firing, []), [], room - 2 * _HEADROOM)}


def encode_file(sequence: int, path: str, content: bytes | None, room: int) -> Iterator[bytes]:
    """Yields the messages that carry a file to its destination, in as many parts as it needs."""
    size = room - _HEADROOM
    parts = [content[start : start + size] for start in range(0, len(content), size)] if content else [content]
    for number, part in enumerate(parts):
        yield avro.encode("file-part", sequence=sequence, path=path, part=number, parts=len(parts), data=part)


def encode_dead_letter(room: int, reason: str, key: bytes | None, value: bytes, **position: Any) -> bytes:
    """Encodes a dead letter with as much of the refused message as fits."""
    short_key = key and key[: room // 4]
    room -= sum(len(name) + len(id) + 4 for name, id in position.get("schema_ids", {}).items())
    short_value = value[: room - _HEADROOM - len(short_key or b"")]
    cut = (short_key, len(short_value)) != (key, len(value))
    fields = {"reason": reason[:500], "key": short_key, "value": short_value, "size": len(value), "cut": cut}
    return avro.encode("dead-letter", **fields | position)


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _cut(value: Any, limit: int) -> Any:
    if isinstance(value, dict):
        return {name: _cut(item, limit) for name, item in value.items()}
    if isinstance(value, list):
        return [_cut(item, limit) for item in value]
    return value[:limit] + _CUT_MARK if isinstance(value, str) and len(value) > limit else value
