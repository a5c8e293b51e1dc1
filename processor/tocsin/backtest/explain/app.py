"""This module explains what an app did. Its firings topic decides the outcome, and a replay supplies the reasons."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from confluent_kafka import Message

from tocsin.backtest.explain.explanation import Json, explanation
from tocsin.backtest.explain.question import Firings, Question
from tocsin.backtest.explain.refusals import Refusal, Refusals
from tocsin.backtest.explain.trace import Trace
from tocsin.backtest.explain.verdicts import DID_NOT_FIRE, NO_RECORD
from tocsin.backtest.history import History, Progress, Trial
from tocsin.common.errors import RunError, UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.tables import Files
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.client.reading import read_all
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.logs.rules import PlansByEpoch, RuleLog
from tocsin.kafka.logs.tail import Tail
from tocsin.kafka.records.listings import read_dead_letters
from tocsin.kafka.records.messages import decode_firing
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.catalog import Catalog
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.language.model.plan import Plan
from tocsin.language.model.sources import Source
from tocsin.language.wording import Wording
from tocsin.plugin import MILLISECOND, TIME_MAX, TIME_MIN, Retry, to_json
from tocsin.replay.journal.app import AppReplay
from tocsin.replay.journal.exact import NoExactReplay


class AppExplainer:
    """This answers questions about one app. Making it reads the app's plans and stored rules from Kafka."""

    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog, registry: Registry) -> None:
        self._cluster, self._names, self._catalog, self._registry = cluster, names, catalog, registry
        app_topic(cluster, names, names.plans)
        records = with_retries(lambda: list(Tail(cluster, names.app, names.plans, "deployment").read_new()))
        # Of two records with one number the first counts, and later ones say only what the workers allow by then.
        first = {record["number"]: record | {"actions": records[-1]["actions"]} for record in reversed(records)}
        self._deployments = [first[number] for number in sorted(first, reverse=True)]
        self._secret = next((record["secret"] for record in records if record["secret"]), b"")
        self._rules = with_retries(RuleLog(cluster, names).catch_up)
        self._key_decoder = cache(lambda source: SourceDecoder(source, registry).keys)
        if not self._deployments:
            raise UsageError(f"the app {names.app} has never run")
        self.latest = self._by_epoch(self._deployments[0]).plan_at()
        """This is the app's current plan, with its stored rules."""
        self.while_reading: Callable[[], None] = lambda: None
        """This is called for each batch of the app's firings and dead letters, and may raise to give up."""

    def plan_with(self, rule: str | None) -> Plan:
        """Returns the last plan that had the rule, which may be an earlier one or have an archived stored rule."""
        return next((plan for plan in self._plans(rule) if rule is None or _has(plan, rule)), self.latest)

    def explain(
        self, question: Question, history: History, files: Files, summary: Summary, progress: Progress, exact: bool
    ) -> Json:
        """Returns the explanation. Unless an `exact` replay is wanted and possible, `history` is backtested."""
        why = "--from or --warm-up was given"
        if exact:
            try:
                trace = Trace(question)
                return self._told(trace, self._exactly(trace, summary, progress), [])
            except NoExactReplay as reason:
                why = str(reason)
            except PlanError as error:
                why = f"a plan that it ran doesn't check here: {error.mistakes[0].message}"
        notes = [f"the app's run is not repeated exactly, since {why}"]
        trace, replayed = Trace(question), Firings(question)
        trial = Trial(trace.watched(question.plan), files, probe=trace)
        try:
            for _, outputs in history.replay([trial], summary):
                replayed.add(fired.firing for fired in outputs.firings)
            notes.append("the outcome is from its firings, and the values from a backtest of the rule's last version")
        except (UsageError, RunError) as error:
            trace, replayed = Trace(question), Firings(question)
            notes.append(f"only its firings topic and its dead letters are read, since a backtest failed too: {error}")
            return _without_records(self._told(trace, replayed, notes))
        return self._told(trace, replayed, notes)

    def _exactly(self, trace: Trace, summary: Summary, progress: Progress) -> Firings:
        app = AppReplay(self._cluster, self._names, self._catalog, self._registry, summary)
        firings, began = Firings(trace.question), time.monotonic()
        for numbers in app.groups:
            for _, outputs in app.run(numbers, inspector=trace):
                progress(None, summary.records)
                summary.counts["firings"] += sum(fired.listed for fired in outputs.firings)
                summary.seconds = time.monotonic() - began
                firings.add(fired.firing for fired in outputs.firings if fired.listed)
        return firings

    def _told(self, trace: Trace, replayed: Firings, notes: list[str]) -> Json:
        """Completes the explanation from the app's topics.

        They are read after the replay, so they have all that the app had done as far as that went.
        """
        question, exact = trace.question, not notes
        firings, whole_from = self._stored_firings(question)
        if firings.before is None and question.at <= whole_from and not (exact or replayed.before):
            notes.append("retention has removed its firings of that time, so it may have had some")
        elif firings.before is None and replayed.before and replayed.before.time <= whole_from:
            notes.append("retention has removed its firings of that time, so those of the replay stand in for them")
            firings.before, firings.open = replayed.before, replayed.open
        agrees = exact and (firings.before and firings.before.id) == (replayed.before and replayed.before.id)
        refusals = Refusals(question)
        for letters in read_dead_letters(self._cluster, self._names):
            self.while_reading()
            refusals.add(self._refusal(question.plan, each) for each in letters if each["stream"] in refusals.streams)
        found = explanation(trace, firings, refusals, doubted=not agrees)
        changes = [change.to_json() for change in self._rules.changes if change.name == question.rule.name]
        notes += self._since_then(question, found["text"])
        notes += ["it is a SHADOW rule, so its firings tell nobody"] if question.rule.shadow else []
        return found | {"app": self._names.app, "exact": exact, "changes": changes, "notes": notes}

    def _since_then(self, question: Question, text: str) -> list[str]:
        if question.plan is not self.latest:
            return ["the app no longer runs this rule"]
        now = Wording(question.plan, question.rule.stream).rule(question.rule)
        return [] if now == text else [f"the rule has been changed since, and is now {now}"]

    def _stored_firings(self, question: Question) -> tuple[Firings, int]:
        """Returns the firings in the app's topic, and the time up to which retention may have removed some."""
        cluster, firings = self._cluster, Firings(question)
        tps = app_topic(cluster, self._names, self._names.firings).tps
        oldest = {tp[1]: TIME_MAX + 1 for tp, start in with_retries(lambda: cluster.starts(tps)).items() if start}
        for messages in read_all(cluster, self._names.app, tps):
            self.while_reading()
            for message in messages:
                firing, listed, _ = decode_firing(message.value() or b"")
                firings.add([firing] if listed else ())
                if (partition := message.partition() or 0) in oldest:
                    oldest[partition] = min(oldest[partition], firing.time)
        return firings, max(oldest.values(), default=TIME_MIN - 1)

    def _refusal(self, plan: Plan, letter: Mapping[str, Any]) -> Refusal:
        fields, place = _object(letter["value"]) | _object(letter["key"]), None
        if letter["offset"] is not None:
            place = f"{letter['topic']} partition {letter['partition']} offset {letter['offset']}"
            if isinstance(source := plan.streams.get(letter["stream"]), Source) and source.keys:
                fields |= self._message_key(source, letter)
        dated = min(max(letter["timestamp"] or 0, 0) * MILLISECOND, TIME_MAX)
        return Refusal(dated, letter["stream"], letter["reason"], fields, place)

    def _message_key(self, source: Source, letter: Mapping[str, Any]) -> dict[str, Any]:
        decoder = self._key_decoder(source)
        [key] = decoder.of(Messages.of([Message(key=letter["key"], headers=list(letter["schema_ids"].items()))]))
        with suppress(Retry):
            decoder.prepare([key])
            if not (decoded := decoder.decode([key])).refused:
                return to_json(source.key_fields, [column[0] for column in decoded.columns])
        return {}

    def _plans(self, rule: str | None) -> Iterator[Plan]:
        """Yields the latest plan, and then each deployed one with the stored rules as of this rule's last version."""
        yield self.latest
        epochs = [change.seq for change in self._rules.changes if change.name == rule and change.kind != "archive"]
        for deployment in self._deployments:
            with suppress(PlanError):
                yield self._by_epoch(deployment).plan_at(epochs[-1] if epochs else None)

    def _by_epoch(self, deployment: Mapping[str, Any]) -> PlansByEpoch:
        origin = f"the plan of {self._names.app}"
        plan = check(deployment["text"], self._catalog, origin, schemas=deployment["schemas"], secret=self._secret)
        return PlansByEpoch(plan, self._rules, deployment["actions"])


def _without_records(found: Json) -> Json:
    """Keeps an explanation that could read no record from saying that the key had none."""
    unread = {
        "outcome": DID_NOT_FIRE,
        "reason": "the app's firings show that, but its records were not read to say why",
    }
    return found | unread if found["outcome"] == NO_RECORD else found


def _has(plan: Plan, label: str) -> bool:
    return any(label in (rule.name, f"{rule.stream.name}.{rule.name}") for rule in plan.rules)


def _object(data: bytes | None) -> dict[str, Any]:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(data or b"", type=dict[str, Any])
    return {}
