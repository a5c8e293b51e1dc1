"""This module opens the history that a backtest or an explanation reads: files and frames, or topics."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tocsin.backtest.files import FileHistory
from tocsin.backtest.history import History, Period, Progress, Trial, sharing_reads
from tocsin.backtest.times import parse_length
from tocsin.bootstrap.settings import Settings, load_settings
from tocsin.common.arguments import argument
from tocsin.common.errors import UsageError
from tocsin.plugin import quote


@dataclass(frozen=True)
class Reading:
    """This says where a history is and how to read it. `order` is for files, and all else but `config` for topics."""

    brokers: str | None = None
    app: str | None = None
    warm_up: str | None = None
    late: str | None = None
    order: str | None = None
    config: Path | None = None
    processes: int | None = None
    """None stands for one for each core."""


@contextmanager
def open_history(
    trials: Sequence[Trial], period: Period, reading: Reading, progress: Progress | None, rereads: bool = False
) -> Iterator[History]:
    """Yields the history for the trials: from files if every stream has one, and otherwise from topics.

    With `rereads`, pipes are copied and sorted records are kept. Raises `UsageError` if `reading` doesn't fit.
    """
    order = argument("--order")
    if reading.order not in (None, "time", "file"):
        raise UsageError(f"{order} takes time or file, and not {quote(str(reading.order))}")
    missing = [source for trial in trials for source in trial.plan.declared if source.name not in trial.files.paths]
    if not missing:
        of_topics = {"--brokers": reading.brokers, "--app": reading.app, "--warm-up": reading.warm_up}
        for flag, value in (of_topics | {"--late": reading.late}).items():
            if value:
                raise UsageError(f"{argument(flag)} is for reading topics, and every stream has a file here")
        rereads = rereads or len(sharing_reads(trials)) > 1
        with FileHistory(period, progress, rereads, sorts=reading.order != "file") as history:
            yield history
        return
    settings, name = load_settings(reading.config, brokers=reading.brokers), missing[0].name
    needs, as_input = f"{name} comes from a topic, so it needs", argument("--input", "FILE", name)
    filed = [s for trial in trials for s in trial.plan.sources if s.name in trial.files.paths and not s.can_repeat]
    if filed or not all(any(source.topic for source in trial.plan.sources) for trial in trials):
        raise UsageError(f"{needs} {as_input} beside streams from files")
    if not settings.get("brokers"):
        raise UsageError(f"{needs} {argument('--brokers')}, or {as_input}")
    if reading.order:
        raise UsageError(
            f"{order} is for reading files: a topic's records are taken as they came, as an app takes them"
        )
    yield topic_history(settings, period, reading, progress)


def topic_history(settings: Settings, period: Period, reading: Reading, progress: Progress | None) -> History:
    from tocsin.backtest.topics.history import Options, TopicHistory
    from tocsin.kafka.client.clients import Clients

    warm_up = None
    if reading.warm_up:
        warm_up = math.inf if reading.warm_up == "all" else parse_length(reading.warm_up, argument("--warm-up"))
    late = parse_length(reading.late, argument("--late")) if reading.late else math.inf
    options = Options(settings.registry, reading.app, warm_up, late, reading.processes)
    return TopicHistory(Clients(settings.require("brokers"), settings.kafka), period, options, progress)
