"""The meaning of a SEQUENCE, spelt out slowly. It imports nothing of Tocsin."""

from dataclasses import dataclass


@dataclass
class Step:
    name: str
    condition: object
    """Takes the record and each earlier step's latest record by name, and gives True if the record meets the step."""
    times: int = 1
    """It is 0 for a NOT."""


@dataclass(eq=False)
class Attempt:
    key: object
    records: list
    due: object = None


class Sequence:
    """One partition's sequence. A record is a dict with a `time`. `matches` has each match's key, time and records."""

    def __init__(self, steps, within):
        self.steps, self.within = steps, within
        self.wanted = [step for step in steps for _ in range(step.times)]
        self.attempts, self.matches = [], []
        self.watermark = self.present = float("-inf")

    def feed(self, key, record):
        time = record["time"]
        if time > self.watermark:
            self.idle(time)
            self.watermark = time
        takers = []
        for attempt in [attempt for attempt in self.attempts if attempt.key == key]:
            first, last = attempt.records[0]["time"], attempt.records[-1]["time"]
            if time > first + self.within:
                if attempt.due is None:
                    self.attempts.remove(attempt)
            elif time >= last:
                if any(self._meets(step, attempt, record) for step in self._nots(len(attempt.records))):
                    self.attempts.remove(attempt)
                elif attempt.due is None and self._meets(self.wanted[len(attempt.records)], attempt, record):
                    takers.append(attempt)
        if self.steps[0].condition(record, {}) is True:
            self.attempts.append(Attempt(key, []))
            takers.append(self.attempts[-1])
        for attempt in takers:
            attempt.records.append(record)
        for attempt in takers:
            if len(attempt.records) == len(self.wanted) and attempt in self.attempts:
                if self.steps[-1].times:
                    self._match(attempt, time)
                else:
                    attempt.due = self.present + attempt.records[0]["time"] + self.within - time
        if oldest := self._oldest_waiting().get(key):
            oldest.due = max(oldest.due, self.present)

    def idle(self, present):
        self.present = present
        while due := [attempt for attempt in self._oldest_waiting().values() if attempt.due < present]:
            attempt = min(due, key=lambda attempt: (attempt.due, attempt.key))
            self._match(attempt, attempt.records[0]["time"] + self.within)

    def _oldest_waiting(self):
        return {attempt.key: attempt for attempt in reversed(self.attempts) if attempt.due is not None}

    def _nots(self, taken):
        before = [sum(step.times for step in self.steps[:n]) for n in range(len(self.steps))]
        return [step for step, count in zip(self.steps, before, strict=True) if not step.times and count == taken]

    def _meets(self, step, attempt, record):
        latest = {step.name: taken for step, taken in zip(self.wanted, attempt.records, strict=False)}
        return step.condition(record, latest) is True

    def _match(self, attempt, time):
        self.matches.append((attempt.key, time, attempt.records))
        used = set(map(id, attempt.records))
        self.attempts = [other for other in self.attempts if used.isdisjoint(map(id, other.records))]
