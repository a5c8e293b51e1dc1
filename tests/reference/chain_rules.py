"""Takes one rule of a chain through one key's events, and runs its timers between them."""

from itertools import groupby

from tests.reference.chain_events import COMPLETION, QUIET, Again, timer
from tests.reference.rules import NOTHING, SECOND, Judge, Reading, Terms


class RuleRun:
    def __init__(self, rule, stream, key, happened):
        self.firings = []
        """Each is a status, a time, the record's number and its v; or only why an episode ended, if it has a reason."""
        self._rule, self._stream, self._key, self._happened = rule, stream, key, happened
        self._captures = []
        self._start_afresh()
        for turn, group in groupby((event for event in stream.events if event.key == key), lambda event: event.turn):
            self._run_timers(turn)
            self._take_slot(list(group))
        self._run_timers((stream.end, (2,)))

    @property
    def dumps(self):
        first, last = self._rule.dump or (0, 0)
        return [values[max(n + first, 0) : n + last] for values, n in self._captures]

    def _start_afresh(self):
        rule, stream = self._rule, self._stream
        waits = rule.until_hold * SECOND, rule.throttle * SECOND
        kind = stream.widths, stream.kind, stream.every
        self._judge = Judge(Terms(not rule.each, rule.hold * SECOND, bool(rule.until), *waits, *kind))
        self._latest, self._values = 0, []
        self._compute = self._newest = None

    def _take_slot(self, events):
        """A slot has several events where one record comes by two ways, as through both sides of a UNION."""
        judge = self._judge
        arrived = max((event.time for event in events if event.kind == "record" and not event.is_timer), default=0)
        while (moment := judge.next_moment(self._latest)) and moment < arrived:
            self._judge_again(moment, "before a record")
        for event in events:
            self._compute = event.compute
            if event.kind == "record":
                self._latest = max(self._latest, event.time)
                self._take_record(event)
            elif event.kind in ("retired", "forgotten"):
                self._note(judge.dismiss(0, self._latest, event.kind))
                if event.kind == "forgotten":
                    self._start_afresh()

    def _take_record(self, event):
        judge = self._judge
        if not event.fields:
            self._note(event.hidden and judge.stands and judge.dismiss(event.time, self._latest, "WHERE"))
            return
        number, in_order = len(self._values), judge.is_in_order(event.time)
        self._values.append(event.fields["v"])
        self._newest = (number, event.input) if in_order or judge.stands else self._newest
        reading = self._reading(number, event.fields)
        self._note(outcome := judge.record(reading, event.time, self._latest, event.clock, empty=event.empty))
        if outcome and judge.is_open and not (in_order or judge.stands):
            self._judge_again(judge.newest, "after an older record")

    def _run_timers(self, turn):
        """Those before this turn. Once the input is over, periods still flush, but no timer rings."""
        turn = min(turn, (self._stream.end, (2,)))
        while True:
            judge, timers = self._judge, []
            if judge.waiting:
                timers.append((timer(judge.waiting[0], self._key, COMPLETION), None))
            if moment := judge.next_moment(self._latest):
                timers.append((timer(judge.deadline(moment), self._key, QUIET), moment))
            if not timers or min(timers)[0] >= turn:
                return
            if moment := min(timers)[1]:
                self._judge_again(moment, "by the clock")
            else:
                self._happened["completed by a timer"] += 1
                self._note(judge.complete(self._latest))

    def _judge_again(self, moment, why):
        stream, (number, input) = self._stream, self._newest
        if stream.kind == "periods":
            input, why = stream.empty_period(self._key), "by an empty period"
        fields = self._compute(Again(input, self._judge.newest, moment))
        outcome = self._judge.quiet(self._reading(number, fields) if fields else NOTHING, moment, self._latest)
        self._happened[f"{outcome and outcome.status} {why}"] += bool(outcome)
        self._note(outcome)

    def _reading(self, number, fields):
        rule, value = self._rule, fields["v"]
        when = fields["expired"] if rule.above is None else None if value is None else value > rule.above
        return Reading(when, None if value is None or not rule.until else value < rule.until, (number, value))

    def _note(self, outcome):
        if not outcome:
            return
        self._happened[f"ended: {outcome.reason}"] += bool(outcome.reason)
        self.firings.append(outcome.reason or (outcome.status, outcome.time, *outcome.record))
        if self._rule.dump and outcome.status != "resolved":
            self._captures.append((self._values, len(self._values) - 1))
