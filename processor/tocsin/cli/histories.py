"""Puts a backtest's plans and history together from the arguments."""

import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from tocsin.backtest.figures.pages import Paging
from tocsin.backtest.files import FileHistory
from tocsin.backtest.history import History, Period, Progress, Trial, sharing_reads
from tocsin.backtest.times import parse_length
from tocsin.bootstrap.destinations import sink_settings
from tocsin.bootstrap.plans import read_plan
from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings, load_settings, load_without_secrets
from tocsin.cli.arguments import input_files
from tocsin.common.errors import UsageError
from tocsin.language.check.plan import check
from tocsin.language.model.plan import Plan
from tocsin.plugin import did_you_mean, quote, time_zone, zone_hint

log = logging.getLogger(__name__)

MOST_VARIANTS = 100
_SWEPT = re.compile(r"\s*\((?:'[^']*'|[^()'])*\)\s*(?=,|$)|(?:'[^']*'|[^,])+")
"""This matches one value of a sweep. A comma ends it, except in quotes or in the parentheses of a list."""


class Plans:
    """Loads plans, reading each file once. They share one catalog, which lets them share a read of the data."""

    def __init__(self, config: Path | None = None) -> None:
        self._catalog, self._config = load_catalog(), config
        self._as_written: dict[Path, Plan] = {}

    def load(self, path: Path, overrides: Mapping[str, str]) -> Plan:
        """Returns the checked plan, with `overrides` as the values of its LETs."""
        if path not in self._as_written:
            self._as_written[path] = check(read_plan(path), self._catalog, str(path))
        plan = self._as_written[path]
        for name in overrides:
            if name not in (lets := plan.scope.lets):
                advice = f"it has {', '.join(lets)}" if lets else f"write LET {name} = ..., and use ?{name}"
                hint = "it is a VAR" if name in plan.variables else did_you_mean(name, lets) or advice
                raise UsageError(f"{path} has no LET {name} to set: {hint}")
        return check(plan.text, self._catalog, str(path), overrides) if overrides else plan

    def trial(self, path: Path, overrides: Mapping[str, str], inputs: list[str], streams: bool = False) -> Trial:
        """Returns the plan with its input files. With `streams`, the trial also keeps every stream's records."""
        plan = self.load(path, overrides)
        return Trial(plan, input_files(plan, path, inputs, self._config), plan.streams if streams else ())

    def declares(self, path: Path, given: str) -> bool:
        """Returns whether the plan declares the stream that an --input argument names."""
        return any(source.name == given.partition("=")[0] for source in self.load(path, {}).declared)


def read_paging(plan: Plan, config: Path | None, app: str | None, zone: str | None, is_asked_for: bool) -> Paging:
    """Returns what a count of pages needs. Settings that are wrong stop only a backtest that `is_asked_for` them."""
    zones = {s.declared[s.time_field].field.zone for s in plan.sources if s.time_field is not None}
    zone = zone or (zones.pop() if len(zones) == 1 else None) or "UTC"
    try:
        time_zone(zone)
    except ValueError as error:
        raise UsageError(f"--zone: {error}: {zone_hint(zone)}") from None
    try:
        return Paging(sink_settings(load_without_secrets(config, app=app), plan.catalog), zone, is_asked_for)
    except UsageError as error:
        if is_asked_for:
            raise
        log.warning("pages are counted without limits and routes: %s", error)
        return Paging(zone=zone)


def assignments(arguments: Sequence[str] | None, option: str) -> dict[str, str]:
    """Parses the NAME=VALUE arguments of an option."""
    values: dict[str, str] = {}
    for argument in arguments or ():
        name, equals, value = argument.partition("=")
        if not equals or not (name := name.strip().removeprefix("?")):
            raise UsageError(f"{option} takes NAME=VALUE, and not {quote(argument)}")
        if name in values:
            raise UsageError(f"{option} names {name} twice")
        values[name] = value
    return values


def sweep_variants(arguments: Sequence[str] | None) -> list[dict[str, str]]:
    """Returns every combination of the values that --sweep lists."""
    lists = {
        name: list(dict.fromkeys(value.strip() for value in _SWEPT.findall(values)))
        for name, values in assignments(arguments, "--sweep").items()
    }
    if not 0 < math.prod(map(len, lists.values())) <= MOST_VARIANTS:
        raise UsageError(f"--sweep takes NAME=a,b,c, and tries from 1 to {MOST_VARIANTS} combinations")
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values()) if lists]


@dataclass(frozen=True)
class KafkaFlags:
    """Holds the flags that apply only when a history is read from topics."""

    brokers: str | None
    app: str | None
    warm_up: str | None
    late: str | None
    config: Path | None


@contextmanager
def open_history(
    trials: Sequence[Trial], period: Period, flags: KafkaFlags, order: str | None, progress: Progress, reads: int = 1
) -> Iterator[History]:
    """Yields the history for the trials: from files if every stream has one, and otherwise from topics.

    `reads` is how often the caller will go through it. Raises `UsageError` for flags that don't fit the source.
    """
    if order not in (None, "time", "file"):
        raise UsageError(f"--order takes time or file, and not {quote(order or '')}")
    missing = [source for trial in trials for source in trial.plan.declared if source.name not in trial.files.paths]
    if not missing:
        for name in ("brokers", "app", "warm_up", "late"):
            if getattr(flags, name):
                raise UsageError(f"--{name.replace('_', '-')} is for reading topics, and every stream has a file here")
        rereads = reads > 1 or len(sharing_reads(trials)) > 1
        with FileHistory(period, progress, rereads, sorts=order != "file") as history:
            yield history
        return
    settings, name = load_settings(flags.config, brokers=flags.brokers), missing[0].name
    filed = [s for trial in trials for s in trial.plan.sources if s.name in trial.files.paths and not s.can_repeat]
    if filed or not all(any(source.topic for source in trial.plan.sources) for trial in trials):
        raise UsageError(f"{name} comes from a topic, so it needs --input {name}=FILE beside streams from files")
    if not settings.get("brokers"):
        raise UsageError(f"{name} comes from a topic, so it needs --brokers, or --input {name}=FILE")
    if order:
        raise UsageError("--order is for reading files: a topic's records are taken as they came, as an app takes them")
    yield topic_history(settings, period, flags, progress)


def topic_history(settings: Settings, period: Period, flags: KafkaFlags, progress: Progress) -> History:
    from tocsin.backtest.topics.history import Options, TopicHistory
    from tocsin.kafka.client.clients import Clients

    warm_up = None
    if flags.warm_up:
        warm_up = math.inf if flags.warm_up == "all" else parse_length(flags.warm_up, "--warm-up")
    late = parse_length(flags.late, "--late") if flags.late else math.inf
    options = Options(settings.registry, flags.app, warm_up, late)
    return TopicHistory(Clients(settings.require("brokers"), settings.kafka), period, options, progress)
