"""This module sets a backtest up from a `Request`. `Plan.backtest` and the command line both start here."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from tocsin.api.histories import Reading, open_history
from tocsin.api.plan_texts import PlanText
from tocsin.backtest.figures.backtest import Backtest, Candidate
from tocsin.backtest.figures.incident_files import read_incidents
from tocsin.backtest.figures.pages import Paging
from tocsin.backtest.history import Period, Progress
from tocsin.bootstrap.destinations import sink_settings
from tocsin.bootstrap.settings import load_without_secrets
from tocsin.common.arguments import argument
from tocsin.common.errors import UsageError
from tocsin.files.inputs.parts.file_set import Input
from tocsin.language.model.plan import Plan
from tocsin.plugin import time_zone, zone_hint

log = logging.getLogger(__name__)

MOST_VARIANTS = 100


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request is all that a backtest was asked for. The values of LETs are the texts of literals."""

    plan: PlanText
    inputs: Mapping[str, Input] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    period: Period = field(default_factory=Period)
    overrides: Mapping[str, str] = field(default_factory=dict)
    sweep: Mapping[str, Sequence[str]] = field(default_factory=dict)
    against: PlanText | None = None
    incidents: Input | None = None
    incidents_zone: str | None = None
    pages: bool = False
    zone: str | None = None
    out: Path | None = None
    streams: bool = False
    """With this, every stream's records are written to `out`."""


@contextmanager
def open_backtest(request: Request, progress: Progress | None = None, rereads: bool = False) -> Iterator[Backtest]:
    """Yields the backtest, which has yet to run. See `open_history` for `rereads`. Raises `UsageError`."""
    if request.streams and not request.out:
        raise UsageError(f"{argument('--streams')} needs {argument('--out', 'DIR')}")
    if request.incidents_zone and request.incidents is None:
        raise UsageError(f"{argument('--incidents-zone')} needs {argument('--incidents', 'FILE')}")

    def candidate(text: PlanText, overrides: Mapping[str, str]) -> Candidate:
        return Candidate(text.origin, overrides, text.trial(overrides, request.inputs, request.reading.config))

    main = candidate(request.plan, request.overrides)
    if request.streams:
        main.trial = replace(main.trial, taps=main.trial.plan.streams)
    variants = [candidate(request.plan, {**request.overrides, **each}) for each in _combinations(request.sweep)]
    baseline = candidate(request.against, {}) if request.against else None
    candidates = [main, *([baseline] if baseline else []), *variants]
    trials, known = [each.trial for each in candidates], None
    if request.incidents is not None:
        rules = {label: rule for each in candidates for label, rule in each.tally.rules.items()}
        known = read_incidents(request.incidents, [trial.plan for trial in trials], rules, request.incidents_zone)
    paging = _paging(main.trial.plan, request)
    with open_history(trials, request.period, request.reading, progress, rereads) as history:
        yield Backtest(history, main, baseline, variants, known, paging)


def _combinations(sweep: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    lists = {name: list(dict.fromkeys(values)) for name, values in sweep.items()}
    if not 0 < math.prod(map(len, lists.values())) <= MOST_VARIANTS:
        usage = f"{argument('--sweep')} takes values for each LET, as in {argument('--sweep', 'a,b,c', 'NAME')}"
        raise UsageError(f"{usage}, and tries from 1 to {MOST_VARIANTS} combinations")
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values()) if lists]


def _paging(plan: Plan, request: Request) -> Paging:
    """Returns what a count of pages needs. Settings that are wrong stop only a backtest that asks for pages."""
    zones = {s.declared[s.time_field].field.zone for s in plan.sources if s.time_field is not None}
    zone = request.zone or (zones.pop() if len(zones) == 1 else None) or "UTC"
    try:
        time_zone(zone)
    except ValueError as error:
        raise UsageError(f"{argument('--zone')}: {error}: {zone_hint(zone)}") from None
    try:
        settings = load_without_secrets(request.reading.config, app=request.reading.app)
        return Paging(sink_settings(settings, plan.catalog), zone, request.pages)
    except UsageError as error:
        if request.pages:
            raise
        log.warning("pages are counted without limits and routes: %s", error)
        return Paging(zone=zone)
