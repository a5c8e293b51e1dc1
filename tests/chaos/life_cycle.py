"""What grouping, inhibition and acknowledging must have done: no open alert is left both unsent and unheld.

Who should be held is worked out from the firings alone. The state is asked only whether it agrees.
"""

import json
import time
from collections import defaultdict
from dataclasses import dataclass
from threading import Event, Thread

from confluent_kafka import KafkaException

from tests.chaos.load import ESCALATE_MS, NEVER_OUT, UNLESS_WAIT_MS
from tests.chaos.replay import cluster_of
from tests.support import fragile
from tests.support.counting import by_key
from tocsin.bootstrap.registry import load_catalog
from tocsin.common.errors import RunError, UsageError
from tocsin.control.alerts import AlertCommands
from tocsin.control.rules import Conflict
from tocsin.delivery.correlation.records import Group, decode_records
from tocsin.delivery.correlation.status import statuses
from tocsin.kafka.topics.app_topics import Names

GROUPED, INHIBITED, INHIBITOR, ESCALATING = "fever", "ache", "outage", "grave"
RULES = (GROUPED, INHIBITED, ESCALATING)
"""These page the sinks `pager` and `manager`."""


class Responder:
    """This acknowledges the pages of every other key, one at a time, while the storm lasts."""

    def __init__(self, app, pager, manager):
        self.pager, self.manager = pager, manager
        self.confirmed = {}
        """By episode: when the command returned, in milliseconds, and how many requests the pager had had by then."""
        self._app, self._tried, self._stopping = app, set(), Event()
        self._thread = Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def commands(self):
        return AlertCommands(cluster_of(self._app), Names(self._app.name), load_catalog([fragile]))

    def _run(self):
        commands = None
        while not self._stopping.wait(1):
            pages = [n for n in self.pager.accepted if n["rule"] == ESCALATING]
            self._tried |= {n["episode"] for n in pages if n["status"] == "resolved" or int(n["key"]["k"][3:]) % 2}
            if episode := next((n["episode"] for n in reversed(pages) if n["episode"] not in self._tried), None):
                self._tried.add(episode)
                try:
                    commands = commands or self.commands()
                    commands.acknowledge(episode, "chaos")
                except (Conflict, UsageError, RunError, KafkaException):  # It has ended, or the brokers are away.
                    continue
                self.confirmed[episode] = time.time() * 1000, len(self.pager.requests)


@dataclass
class Episode:
    id: str
    site: str
    record: tuple
    """The key and the number of the record that opened it."""
    start: int
    is_open: bool = True
    end: float = float("inf")


@dataclass
class Evidence:
    episodes: dict
    """By rule."""
    paged: list
    escalated: list
    """These two have the notices that the pager and the manager took, in order, each with its request's number."""
    acknowledged: set
    confirmed: dict
    held: dict
    """By episode: how the correlator's state has each open alert that it knows."""
    totals: dict
    """By episode: how many alerts each open group has had, by that state."""


def gather(app, responder, firings):
    episodes = defaultdict(dict)
    for firing in sorted(firings, key=lambda firing: firing["status"] == "resolved"):
        of_rule, id = episodes[firing["rule"]], firing["episode"]
        if firing["rule"] in (*RULES, INHIBITOR) and firing["status"] == "firing":
            record = json.loads(firing["key"]) | json.loads(firing["record"])
            of_rule[id] = Episode(id, record["site"], (record["k"], record["seq"]), firing["time"] // 1000)
        elif id in of_rule:
            of_rule[id].is_open, of_rule[id].end = False, firing["time"] // 1000
    state = {m.key(): m.value() for m in app.kafka.read(f"{app.name}.state") if m.partition() == 0}
    state = {key: value for key, value in state.items() if value is not None}
    return Evidence(
        {rule: list(episodes[rule].values()) for rule in (*RULES, INHIBITOR)},
        _taken(responder.pager),
        _taken(responder.manager),
        set(responder.commands().acknowledgements()),
        responder.confirmed,
        {episode: status for (episode, _), status in statuses(state).items()},
        {each.firing.episode: each.total for _, each in decode_records(state) if isinstance(each, Group)},
    )


def problems(evidence, arrivals=None):
    """`arrivals` has a time by each record's key and number, before which no worker can have had it."""
    faults = {
        "grouping": _grouping(evidence),
        "inhibition": _inhibition(evidence),
        "acknowledging": _acknowledging(evidence, arrivals or {}),
    }
    return [
        f"{check}: {len(wrong)} {what}, such as {wrong[0]}"
        for check, found in faults.items()
        for what, wrong in by_key(found).items()
    ]


def tally(evidence):
    """Gives how often each case came up, since a check proves nothing of a case that didn't."""
    episodes, paged = evidence.episodes, _stories(evidence.paged, INHIBITED)
    return {
        "grouped": len(episodes[GROUPED]),
        "groups": len(_stories(evidence.paged, GROUPED)),
        "never sent for an inhibitor": sum(each.id not in paged for each in episodes[INHIBITED]),
        "sent past an UNLESS": len(paged),
        "acknowledged": len(evidence.confirmed),
        "escalated": len(_stories(evidence.escalated, ESCALATING)),
    }


def _grouping(evidence):
    notices = [notice for _, notice in evidence.paged if notice["rule"] == GROUPED]
    members, of_site = by_key((e.site, e) for e in evidence.episodes[GROUPED]), defaultdict(list)
    for notice in notices:
        of_site[notice["key"]["site"]].append(notice)
    for site in members.keys() | of_site.keys():
        own, current, total = {e.id: e for e in members.get(site, ())}, None, 0
        for notice in of_site[site]:
            if current != (None if notice["id"] == notice["episode"] else notice["episode"]):
                yield "notices came outside their group's time, or while another was open", notice["id"]
            if any(member["episode"] not in own for member in notice["group"]["members"]):
                yield "notices list an alert that their site never had", notice["id"]
            current = None if notice["status"] == "resolved" else notice["episode"]
            total += 0 if current else notice["group"]["total"]
        still_open = [each for each in own.values() if each.is_open]
        for episode in still_open:
            status = evidence.held.get(episode.id)
            if not (current and status and status.group_episode == current):
                yield "open alerts are in no group that was sent", episode
        if current and not still_open:
            yield "groups are open with no open alert", current
        if (total := total + evidence.totals.get(current, 0)) != len(own):
            yield "sites' groups don't add up", f"{site}, with {total} for {len(own)} alerts"


def _inhibition(evidence):
    stories, outages = _stories(evidence.paged, INHIBITED), by_key((e.site, e) for e in evidence.episodes[INHIBITOR])
    assert NEVER_OUT not in outages
    for episode in evidence.episodes[INHIBITED]:
        story, of_site = stories.pop(episode.id, None), outages.get(episode.site, ())
        if story is not None:
            if story != _whole_story(episode):
                yield "alerts lack a start or an end", (episode, story)
        elif episode.is_open:
            status = evidence.held.get(episode.id)
            if not (any(outage.is_open for outage in of_site) and status and status.held == "inhibited"):
                yield "open alerts are neither sent nor held", episode
        # The inhibitor's end may have been in a partition that was behind, so only its start is sure to have counted.
        elif not any(outage.start <= max(episode.start, episode.end) + UNLESS_WAIT_MS for outage in of_site):
            yield "alerts were never sent, though their site had had no outage", episode
    for id in stories:
        yield "alerts were made up", id


def _acknowledging(evidence, arrivals):
    paged, escalated = _stories(evidence.paged, ESCALATING), _stories(evidence.escalated, ESCALATING)
    reminders = by_key((notice["episode"], number) for number, notice in evidence.paged if notice["reminder"])
    for episode in evidence.episodes[ESCALATING]:
        id, escalation = episode.id, escalated.pop(episode.id, None)
        if escalation == ["resolved"] and not episode.is_open:
            escalation = None  # A crash left it in doubt whether the start had gone out, so the end had to.
        if paged.pop(id, None) != _whole_story(episode) or escalation not in (None, _whole_story(episode)):
            yield "alerts lack a start or an end", episode
        if episode.is_open and id not in evidence.acknowledged and not (escalation and id in reminders):
            yield "open alerts are not acknowledged, yet lack a reminder or their escalation", episode
        if id in evidence.confirmed:
            at, requests = evidence.confirmed[id]
            if id not in evidence.acknowledged:
                yield "acknowledgements were lost", episode
            if sum(number >= requests for number in reminders.get(id, ())) > 1:  # One may have been on its way.
                yield "alerts had reminders after they were acknowledged", episode
            if escalation and at < arrivals.get(episode.record, 0) + ESCALATE_MS:
                yield "alerts were escalated though they were acknowledged in time", episode
    for id in [*paged, *escalated]:
        yield "alerts were made up", id


def _taken(hook):
    """A notice may come twice, and counts the first time."""
    first = {}
    for number, request in enumerate(list(hook.requests)):
        if request.status == 200:
            first.setdefault((request.json["id"], request.json["reminder"]), (number, request.json))
    return list(first.values())


def _stories(notices, rule):
    """Gives the statuses that each episode's notices had, without its reminders and updates."""
    own = (n for _, n in notices if n["rule"] == rule and not n["reminder"] and not n.get("update"))
    return dict(by_key((notice["episode"], notice["status"]) for notice in own))


def _whole_story(episode):
    return ["firing"] if episode.is_open else ["firing", "resolved"]
