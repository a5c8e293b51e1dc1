"""Implements `DUMP a TO b [OF stream] [RETENTION n] [FORMAT RAW]`."""

import re
from collections.abc import Sequence
from typing import Any

from tocsin.plugin import (
    Action,
    ArgumentError,
    Call,
    Capture,
    Field,
    FiringContext,
    Kind,
    Needs,
    Offset,
    Outbox,
    Parameter,
    Span,
    Type,
    hookimpl,
    path_name,
)
from tocsin_plugins.actions._raw_dump import record_size, write_raw

MAX_RETENTION = 10_000
_MOST_RAW_BYTES = 256 * 2**20
_SUFFIXES = {"AVRO": ".avro", "RAW": ".tmp"}


class Dump(Action):
    """This action captures the records around a firing, and writes them to a file in the dump store."""

    name = "DUMP"
    parameters = (Parameter("start", Kind.OFFSET), Parameter("end", Kind.OFFSET))
    options = (Parameter("of", Kind.STREAM), Parameter("retention", Kind.COUNT), Parameter("format", Kind.WORD))

    def prepare(self, call: Call) -> Needs:
        start, end = call.arguments["start"], call.arguments["end"]
        _check_range(start, end)
        if call.arguments.get("retention", 0) > MAX_RETENTION:
            raise ArgumentError(f"RETENTION is at most {MAX_RETENTION:,}", "retention")
        stream = call.arguments.get("of", call.stream)
        if _format(call) not in _SUFFIXES:
            raise ArgumentError("a dump's format is AVRO or RAW", "format")
        if _format(call) == "RAW":
            _check_raw(call.fields_of(stream), start, end)
        return Needs(history=Span(stream, start, end), claim=_stem(call))

    def fire(self, call: Call, context: FiringContext) -> None:
        key = context.firing.key
        stem = f"{path_name(*key.values())}/{_stem(call)}" if key else _stem(call)
        retention = call.arguments.get("retention", 0)
        suffix = _SUFFIXES[_format(call)]
        if call.rule_alerts:
            path = f"{stem}_{context.firing.id}{suffix}"
            if retention:
                _keep_newest(retention, path, context)
        elif retention:
            state = context.state or {}
            turn = state.get("turn", 0) % retention
            context.state = state | {"turn": turn + 1}
            path = f"{stem}_{turn}{suffix}"
        else:
            path = stem + suffix
        context.capture(path)
        context.annotate("dump", path)

    def captured(self, name: str, memo: Any, capture: Capture, outbox: Outbox) -> None:
        outbox.write_file(name, write_raw(capture) if name.endswith(_SUFFIXES["RAW"]) else capture)


def _format(call: Call) -> str:
    return str(call.arguments.get("format", "AVRO")).upper()


def _check_range(start: Offset, end: Offset) -> None:
    if start.timed != end.timed and (start.amount > 0 or end.amount < 0):
        hint = "give both ends in records, or both as durations"
        raise ArgumentError("a range that mixes records and a duration must reach the firing", "start", hint)
    if start.amount >= end.amount:
        raise ArgumentError("the range is empty", "start", "it leaves out its end: 0 TO 1 is one record")


def _check_raw(fields: Sequence[Field], start: Offset, end: Offset) -> None:
    """Checks that a RAW dump has a known and modest size, since it is padded with zeros where history is missing."""
    if field := next((field for field in fields if field.type.is_collection), None):
        hint = "SELECT the other fields into a stream, and dump that"
        raise ArgumentError(f"a RAW dump has no room for {field.name}, which is a {field.type_name}", "format", hint)
    if field := next((field for field in fields if field.type is Type.STRING and field.size is None), None):
        raise ArgumentError(f"a RAW dump needs the width of {field.name}", "format", "declare it STRING[n]")
    records = (0 if end.timed else end.amount) - (0 if start.timed else start.amount)
    if record_size(fields) * max(records, 1) > _MOST_RAW_BYTES:
        raise ArgumentError(f"a RAW dump is at most {_MOST_RAW_BYTES // 2**20} MiB", "format")


def _stem(call: Call) -> str:
    name = f"{call.stream}_{call.rule}"
    return f"{name if re.fullmatch(r'[A-Za-z0-9_]{1,160}', name) else path_name(name)}_dump"


def _keep_newest(count: int, path: str, context: FiringContext) -> None:
    """Adds a dump to those that its rule and key keep, and removes all but the newest `count`."""
    state = context.state or {}
    paths = [*state.get("kept", ()), path]
    for old in paths[:-count]:
        context.cancel_capture(old)
        context.remove_file(old)
    context.state = state | {"kept": paths[-count:]}


@hookimpl
def register_actions() -> list[Action]:
    return [Dump()]
