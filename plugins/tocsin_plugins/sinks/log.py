"""Implements the `log` sink, which writes one line for each notice to the worker's log."""

import logging
from collections.abc import Mapping
from typing import Any

from tocsin.plugin import Notice, Sink, SinkType, format_time, hookimpl

log = logging.getLogger("tocsin.alerts")


class LogSink(Sink):
    """This sink has no settings and never fails. It is quick enough to be called in order, with no threads."""

    keeps_order = is_local = True

    def __init__(self, settings: Mapping[str, Any]) -> None:
        if settings:
            raise ValueError(f"a log sink has no setting {next(iter(settings))!r}")

    def send(self, notice: Notice) -> None:
        firing = notice.firing
        key = "".join(f" {name}={value}" for name, value in firing.key.items())
        heading = f"{notice.heading} {firing.rule} [{notice.severity}]{key} at {format_time(firing.time)}"
        reason = f" ({firing.reason})" if firing.reason else ""
        dump = f" dump: {notice.dump}" if notice.dump else ""
        level = logging.INFO if firing.status == "resolved" else logging.WARNING
        log.log(level, "%s: %s%s%s", heading, notice.message, reason, dump)


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("log", LogSink, predefined=True, concurrency=1)]
