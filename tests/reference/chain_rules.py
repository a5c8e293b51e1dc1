"""One rule of a chain, for one key."""

from tests.reference.random_chains import SECOND


class Judge:
    def __init__(self, rule, stands, happened):
        self.firings = []
        """Each is a status, a time, the record's number and its v; or only why an episode ended with no record."""
        self._captures = []
        self._rule, self._stands, self._happened = rule, stands, happened
        self._start_afresh()

    def run(self, events, end):
        for event in events:
            self._complete(min(event.clock - (event.slot[0] == 0 and event.kind == "record"), end))
            if event.kind == "record":
                self._now = max(self._now, event.time)
                if event.fields:
                    self._judge(event)
                elif event.hidden:
                    self._waiting = None
            elif event.kind != "tombstone":
                if self._open:
                    self.firings.append(event.kind)
                self._open, self._since, self._waiting = False, None, None
                if event.kind == "forgotten":
                    self._start_afresh()
        self._complete(end)

    @property
    def dumps(self):
        first, last = self._rule.dump or (0, 0)
        return [values[max(n + first, 0) : n + last] for values, n in self._captures]

    def _start_afresh(self):
        self._now, self._values = 0, []
        self._open, self._since, self._fired_at, self._waiting = False, None, None, None

    def _judge(self, event):
        rule, value = self._rule, event.fields["v"]
        record = len(self._values), value
        self._values.append(value)
        met = event.fields["expired"] if rule.above is None else None if value is None else value > rule.above
        if met is not None:
            self._since, self._waiting = (self._now if self._since is None else self._since) if met else None, None
        was_open = self._open
        if was_open and ((value is not None and value < rule.until) if rule.until else met is False):
            self._open = False
            self.firings.append(("resolved", event.time, *record))
        if not met or self._open:
            return
        throttled_until = self._fired_at + rule.throttle * SECOND if self._fired_at is not None else 0
        due = max(self._since + rule.hold * SECOND, throttled_until)
        if due <= self._now and not was_open:
            self._fire(event.time, record)
        elif due > self._now and self._stands:
            self._waiting = event.clock + due - self._now, due, record

    def _complete(self, clock):
        if self._waiting and self._waiting[0] < clock:
            (_, due, record), self._waiting = self._waiting, None
            self._happened["completed by a timer"] += 1
            self._now = max(self._now, due)
            self._fire(due, record)

    def _fire(self, time, record):
        self._open, self._fired_at = not self._rule.each, self._now
        self.firings.append(("firing" if self._open else "fired", time, *record))
        if self._rule.dump:
            self._captures.append((self._values, len(self._values) - 1))
