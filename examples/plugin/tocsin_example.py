"""One of each: an action with state, a sink, a function and an aggregate."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tocsin.plugin import (
    Action,
    Aggregate,
    ArgumentError,
    Call,
    Destination,
    Firing,
    FiringContext,
    Fold,
    Function,
    Kind,
    Needs,
    Notice,
    Operands,
    Parameter,
    Services,
    Sink,
    SinkType,
    Type,
    hookimpl,
)


class Ticket(Action):
    """`TICKET 'file' [PRIORITY n]` appends a ticket to a file. Each key's tickets are numbered from 1."""

    name = "TICKET"
    parameters = (Parameter("file", Kind.TEXT),)
    options = (Parameter("priority", Kind.COUNT),)

    def prepare(self, call: Call) -> Needs:
        if not 1 <= call.arguments.get("priority", 3) <= 5:
            raise ArgumentError("a priority is from 1 to 5", "priority")
        return Needs(target=call.arguments["file"])

    def fire(self, call: Call, context: FiringContext) -> None:
        context.state = number = (context.state or 0) + 1
        context.emit(call.arguments["file"], {"number": number, "priority": call.arguments.get("priority", 3)})

    def connect(self, target: str, services: Services) -> Destination:
        return TicketFile(target)


class TicketFile:
    def __init__(self, path: str) -> None:
        self._path = path

    def deliver(self, firing: Firing, payload: Any) -> None:
        # After a crash a ticket may come again, and the id lets a reader tell.
        _append(self._path, {"id": firing.id, "key": firing.key, **payload})


class FileSink(Sink):
    """`type = "file"` appends each notice to the file at `path`."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        if list(settings) != ["path"]:
            raise ValueError("a file sink has one setting, path")
        self._path = str(settings["path"])

    def send(self, notice: Notice) -> None:
        _append(self._path, notice.to_json())


def _append(path: str, value: Any) -> None:
    """Tocsin tries again after an OSError."""
    with Path(path).open("a") as file:
        file.write(json.dumps(value) + "\n")


def fahrenheit(types: Sequence[Type]) -> tuple[Type, Callable[[float], float]]:
    """`fahrenheit(celsius)`"""
    if len(types) != 1 or not types[0].is_number:
        raise TypeError("it takes one number")
    return Type.DOUBLE, lambda celsius: celsius * 9 / 5 + 32


def spread(operands: Operands) -> Fold:
    """`SPREAD(x : width)` is the largest value less the smallest."""
    if operands.type is None or not operands.type.is_number or operands.constants or operands.distinct:
        raise TypeError("it takes one number")
    return Fold(
        Type.DOUBLE,
        lift=lambda value: (value, value),
        combine=lambda older, newer: (min(older[0], newer[0]), max(older[1], newer[1])),
        finish=lambda bounds, count: bounds[1] - bounds[0],
    )


@hookimpl
def register_actions() -> list[Action]:
    return [Ticket()]


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("file", FileSink)]


@hookimpl
def register_functions() -> list[Function]:
    return [Function("fahrenheit", fahrenheit)]


@hookimpl
def register_aggregates() -> list[Aggregate]:
    return [Aggregate("SPREAD", spread)]
