"""GROUP BY ... SESSION in one partition. Each session keeps its records, which are a time and a value."""

from collections import defaultdict


class Sessions:
    def __init__(self, gap, grace, longest):
        self.gap, self.grace, self.longest = gap, grace, longest
        self.watermark = self.present = float("-inf")
        self.open, self.ends, self.last_seen = defaultdict(list), defaultdict(list), {}
        self.ended = defaultdict(list)  # (start, end, records) by key
        self.late = []

    def record(self, key, time, value):
        if time > self.watermark:
            self.watermark = time
            self.idle(time)
        own = self.open[key]
        before = [session for session in own if self.start(session) <= time][-1:]
        if before and time <= self.end(before[0]):
            session = before[0]
        else:
            passed, last_end = self.watermark - self.grace, max(self.ends[key], default=float("-inf"))
            if time + self.gap < passed or time <= last_end < passed:
                self.late.append((key, time))
                return
            own.insert(own.index(before[0]) + 1 if before else 0, session := [])
        session.append((time, value))
        for following in own[own.index(session) + 1 :][:1]:
            is_near = self.start(following) - self.last(session) <= self.gap
            if is_near and self.last(following) - self.start(session) <= self.longest:
                own.remove(following)
                session += following
        self.last_seen[key] = self.present

    def idle(self, present):
        """Moves the present. Nothing runs out before that has moved on from where it was at the key's last record."""
        self.present = present
        for key, own in self.open.items():
            while own and present > max(self.end(own[0]) + self.grace, self.last_seen[key]):
                session = own.pop(0)
                self.ends[key].append(self.end(session))
                self.ended[key].append((self.start(session), self.end(session), session))

    def start(self, session):
        return min(time for time, _ in session)

    def last(self, session):
        return max(time for time, _ in session)

    def end(self, session):
        return min(self.last(session) + self.gap, self.start(session) + self.longest)
