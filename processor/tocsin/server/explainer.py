"""Answers "why didn't it fire?" for HTTP and MCP, as `tocsin explain --app` does, but in bounded time."""

import time
from collections.abc import Callable, Mapping
from threading import Lock
from typing import Any

from tocsin.backtest.explain.app import AppExplainer
from tocsin.backtest.explain.question import Question
from tocsin.backtest.explain.verdicts import NO_RECORD
from tocsin.backtest.figures.tally import labelled_rules
from tocsin.backtest.history import Period
from tocsin.backtest.lookback import lookbacks
from tocsin.backtest.probes import watched_key
from tocsin.backtest.times import parse_moment
from tocsin.backtest.topics.history import Options, TopicHistory
from tocsin.common.clock import wall
from tocsin.common.errors import RunError, UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.tables import Files
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.topics.app_topics import Names
from tocsin.language.catalog import Catalog
from tocsin.language.model.plan import Plan
from tocsin.plugin import MINUTE, TIME_MIN, did_you_mean, format_time, quote
from tocsin.replay.journal.exact import NoExactReplay

SECONDS_FOR_A_REPLAY, SECONDS_FOR_A_BACKTEST, SECONDS_IN_ALL = 10.0, 25.0, 45.0
"""All three count from the start of an explanation. The last is under the time-out that proxies usually have."""
_RECORDS_SHOWN = 6
_SPAN = 10 * MINUTE
"""A backtest reads this much before the time that is asked about, and before that what the rule looks back on."""


class Explainer:
    """This gives one explanation at a time, since that shares this process's core. It blocks.

    It first tries to repeat the app's run exactly. If that takes too long, it backtests just the time that is asked
    about. If that does too, it answers from the app's firings and dead letters alone. The answer's notes say which.
    """

    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog, registry: Registry) -> None:
        self._cluster, self._names, self._catalog, self._registry = cluster, names, catalog, registry
        self._lock = Lock()

    def explain(self, rule: str, key: Mapping[str, Any], at: str | None) -> dict[str, Any]:
        """Raises RunError if another explanation is under way, or if even the app's firings take too long to read."""
        moment = Period().end if at is None else parse_moment(at, "at")
        if not self._lock.acquire(blocking=False):
            raise RunError("another explanation is under way: try again in a moment")
        try:
            return self._explain(rule, key, moment)
        finally:
            self._lock.release()

    def _explain(self, rule: str, key: Mapping[str, Any], at: int) -> dict[str, Any]:
        began = time.monotonic()

        def limit(seconds: float, error: type[Exception]) -> Callable[..., None]:
            def check(*_: object) -> None:
                if time.monotonic() >= began + seconds:
                    raise error(f"the server gives that up after {seconds:g} s")

            return check

        explainer = AppExplainer(self._cluster, self._names, self._catalog, self._registry)
        explainer.while_reading = limit(SECONDS_IN_ALL, RunError)
        question = _question(explainer.plan_with(rule), rule, key, at)
        period = Period(max(min(at, wall()) - _SPAN, TIME_MIN + 1), min(at + 1, Period().end))
        warm_up = lookbacks(question.plan, _SPAN)[question.rule]
        options = Options(self._registry, self._names.app, warm_up, late=MINUTE, processes=1)
        history = TopicHistory(self._cluster.clients, period, options, limit(SECONDS_FOR_A_BACKTEST, RunError))
        replay_limit = limit(SECONDS_FOR_A_REPLAY, NoExactReplay)
        found = explainer.explain(question, history, Files({}), Summary(), replay_limit, exact=True)
        if not found["exact"]:
            first = format_time(max(int(period.start - warm_up), TIME_MIN) // MINUTE * MINUTE)
            found["notes"].append(f"a backtest here reads from {first}, and tocsin explain --app has no such limits")
            if found["outcome"] == NO_RECORD:
                found["reason"] += f"; or its last record is from before {first}"
        return found


def explainable(plan: Plan) -> list[dict[str, Any]]:
    """Returns each rule by the name that `explain` knows it under, with its stream and its key's fields."""
    rules = labelled_rules(plan).items()
    return [{"rule": label, "stream": rule.stream.name, "key": list(rule.stream.keys)} for label, rule in rules]


def _question(plan: Plan, name: str, key: Mapping[str, Any], at: int) -> Question:
    rules = labelled_rules(plan)
    if (rule := rules.get(name)) is None:
        hint = did_you_mean(name, rules) or f"it has {', '.join(list(rules)[:20]) or 'none'}"
        raise UsageError(f"the app has no rule {quote(name[:100])}: {hint}")
    stream = rule.stream
    if key.keys() != stream.keys.keys():
        raise UsageError(f"the key of {stream.name} has {', '.join(stream.keys) or 'no fields'}: give just that")
    try:
        held = watched_key(plan.masker, stream, tuple(key[field] for field in stream.keys))
    except ValueError as error:
        raise UsageError(f"the key doesn't fit {stream.name}: {error}") from None
    return Question(plan, rule, plan.masker.key(stream, held), at, _RECORDS_SHOWN)
