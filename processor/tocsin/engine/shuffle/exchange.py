"""The ways between an engine's flows: straight on within the partition, or through the shuffle."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, cast

import numpy as np

from tocsin.columns import Key, Keys, whole_array
from tocsin.engine.groups.tumbling import OpenPeriods
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.inputs.source_time import SourceClock
from tocsin.engine.shuffle.batches import Parcel
from tocsin.engine.shuffle.merge import Merge, Progress
from tocsin.engine.shuffle.output_buffer import MOST_AHEAD, Post
from tocsin.engine.shuffle.rows import Rows
from tocsin.engine.shuffle.sender_reports import NEWEST, SenderStatus
from tocsin.engine.state.records import END_OF_TIME, NO_CLOCK
from tocsin.engine.task import KeySpace
from tocsin.engine.time.ticks import Tick
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet, Periods
from tocsin.language.model.streams import Stream


class Shuffle:
    def __init__(
        self,
        plan: Plan,
        spaces: list[KeySpace],
        sources: Mapping[str, SourceClock],
        partition: int,
        partitions: int,
        table_change_due: Callable[[str], int],
    ) -> None:
        """`spaces` come after those that feed them. A merge stops before the rows that a table's change is due for."""
        self.spaces, self._sources, self._table_change_due = spaces, sources, table_change_due
        self.partitions = partitions
        self.merges = {s.name: Merge(plan, s.flow, partitions) for s in spaces if s.flow.shuffled}
        self.posts = {
            (space.name, root.name): Post(space.name, root, plan.carried(root), partition, partitions)
            for space in spaces
            for root in (space.flow.roots if space.flow.shuffled else ())
        }
        self._origins = {
            root: plan.origins(plan.feeder_of(root)) if isinstance(root, Inlet) else [root.name]
            for root in (*plan.sources, *plan.inlets.values())
        }
        self.meets: dict[str, set[str]] = {}
        """For each source that is shuffled: itself, and all that it meets there, directly or by way of others."""
        for space in (space for space in spaces if space.flow.shuffled):
            names = {source.name for root in space.flow.roots for source in root.sources}
            names = names.union(*(self.meets.get(name, ()) for name in names))
            self.meets |= dict.fromkeys(names, names)
        self.halted: set[str] = set()
        """The shuffled spaces that have to stay as they are, until a warming has joined them."""
        self.followed_presents: dict[str, int] = {}
        """For each source that is too far behind to be waited for: how far idle time has brought those it follows."""
        self._newest: dict[str, int] = {}
        """For each source: the furthest that records have brought any partition."""
        self._saved: dict[str, Any] = {}

    @property
    def progress(self) -> dict[str, Progress]:
        return {name: merge.progress for name, merge in self.merges.items()}

    @property
    def waiting(self) -> int:
        """How many rows are yet to be sent."""
        return sum(post.waiting for post in self.posts.values())

    @property
    def sends_on(self) -> bool:
        """Whether some of those came out of a merge themselves."""
        return any(post.waiting and self._origins[post.root][0] in self.merges for post in self.posts.values())

    def relay(self, source: str, batch: Batch) -> None:
        """A source that is computed together with others goes to the partition of its key, wherever it was."""
        for post in self.posts_to(source):
            clocks = np.maximum.accumulate(whole_array(batch.marks))
            post.add(Rows(clocks, whole_array(batch.times), Keys.of(batch.keys), batch.columns), int(clocks[-1]))

    def relay_tombstone(self, source: str, key: Key) -> None:
        for post in self.posts_to(source):
            post.add(Rows.of([(post.clock, None, key, *[None] * len(post.root.columns))]), post.clock)

    def posts_to(self, root: str) -> list[Post]:
        return [post for (_, name), post in self.posts.items() if name == root]

    def pass_on(self, space: KeySpace) -> None:
        """After the space has run."""
        for sender in space.state.senders:
            rows, name = sender.take(), sender.inlet.name
            flushes = isinstance(sender, OpenPeriods)
            shown = sender.take_shown() if isinstance(sender, OpenPeriods) else []
            clock = NO_CLOCK if space.clock == NO_CLOCK else sender.clock(space.closed if flushes else space.clock)
            for post in self.posts_to(name):
                post.add(rows, clock)
                post.ceiling = END_OF_TIME if flushes else min(post.ceiling, space.timers.limit)
            for reader in self._readers_of(name):
                fed = 0
                for early in shown:
                    if early.after > fed:
                        reader.feed_rows(rows[fed : early.after])
                    reader.show(early)
                    fed = early.after
                if len(rows) > fed:
                    reader.feed_rows(rows[fed:] if fed else rows)
                reader.move_to(clock)
                self.pass_on(reader)

    def pass_on_time(self, space: KeySpace) -> None:
        """After a tick: hands on the space's rows, and then its ceiling and its idle time."""
        self.pass_on(space)
        for sender in space.state.senders if space.present > NO_CLOCK else ():
            for reader in self._readers_of(sender.inlet.name):
                if isinstance(sender, OpenPeriods):
                    reader.idle(sender.opens_from(space.present))
                else:
                    reader.hold(space.ceiling)
                    reader.idle(space.present)
                self.pass_on_time(reader)

    def watch_periods(self) -> None:
        """To be called whenever the spaces have changed."""
        for sender in (sender for space in self.spaces for sender in space.state.senders):
            if isinstance(sender, OpenPeriods):
                sender.is_watched = any(reader.state.early_periods for reader in self._readers_of(sender.inlet.name))

    def furthest(self, source: str) -> int:
        """How far records have brought any partition of this source, or of those that it meets."""
        return max([NO_CLOCK, *(self._newest.get(name, NO_CLOCK) for name in self.meets.get(source, ()))])

    def follow(self, source: str, clock: int) -> None:
        """Lets the shuffle go on to this clock without the source. What stays within the partition is not affected."""
        for post in self.posts_to(source):
            post.advance(clock)
        for space in self.spaces:
            if any(driver.name == source for driver in space.drivers):
                self._follow(space, clock)

    def holds(self, merged: bool) -> Iterator[Tick]:
        """What to decide before a merge, and after it, so that no period closes past an idle sender's clock."""
        for space in self.spaces:
            if (merge := self.merges.get(space.name)) and space.name not in self.halted:
                # It is lowered before rows are taken, and raised only after those that it waited for.
                ceiling = END_OF_TIME if merged and merge.ceiling >= merge.clock else max(merge.ceiling, space.closed)
                if space.ceiling < ceiling if merged else ceiling < min(space.ceiling, merge.limit):
                    yield Tick("hold", space.name, ceiling)

    def idle_ticks(self) -> Iterator[Tick]:
        """For the shuffled spaces whose senders are all idle."""
        for space in self.spaces:
            if (merge := self.merges.get(space.name)) and not merge.holds_rows and merge.present > space.present:
                yield Tick("idle", space.name, merge.present)

    def begin_epoch(self, origin: str, epoch: int) -> None:
        if merge := self.merges.get(origin):
            merge.epoch = epoch
        for post in self.posts.values():
            if origin in self._origins[post.root]:
                post.begin_epoch(epoch)

    def arrive(self, origin: str, arrival: int) -> None:
        """The rows that the origin gives from here on are to see the tables as of this time."""
        for post in self.posts.values():
            if origin in self._origins[post.root]:
                post.arrive(arrival)

    def send(
        self, now: int, sources: Mapping[str, SenderStatus], more_may_come: bool = False, asks: bool = False
    ) -> Iterator[tuple[int, Parcel]]:
        """Gives parcels for `parcels.addressed` to sort. A source that isn't among `sources` is busy."""
        for post in self.posts.values():
            status = self._status_of(post.root, now, sources)
            if more_may_come and status.resting and self._has_open_periods(post.root):
                status = status._replace(resting=False, holding=True)
            yield from post.take(status, *self._take_times(post, sources), asks)

    def receive(self, parcel: Parcel, offset: int) -> None:
        if merge := self.merges.get(parcel.flow):
            merge.receive(parcel, offset)
            if not parcel.rows and (post := self.posts.get((parcel.flow, parcel.root))):
                newest = int(parcel.watermarks[:, NEWEST].max())
                for source in self._origins[post.root]:
                    self._newest[source] = max(self._newest.get(source, NO_CLOCK), newest)

    def merge(self, script: Mapping[str, Progress] | None = None) -> int:
        """Runs the rows whose turn has come, and gives their number."""
        count = 0
        for space in self.spaces:
            if (merge := self.merges.get(space.name)) and space.name not in self.halted:
                goal = None if script is None else script.get(space.name, merge.progress)
                rows = merge.release(goal, self._table_change_due(space.name))
                count += len(rows)
                self.run(space, rows, merge.clock)
        return count

    def run(self, space: KeySpace, rows: Rows, clock: int) -> None:
        """Gives a shuffled space rows that its merge has let go."""
        if rows:
            space.feed_rows(rows)
        space.move_to(clock)
        self.pass_on(space)

    def far_ahead(self, source: str) -> bool:
        """Whether the source should pause, so that what waits for a slower one is bounded.

        Every receiver sees the same senders' clocks, so our own tells how far all have come.
        """
        ahead = False
        for space in (space for space in self.spaces if space.flow.shuffled):
            reached = self.merges[space.name].clock + max(root.holdback for root in space.flow.roots)
            for root in space.flow.roots:
                rows = self.posts[space.name, root.name].ahead_of(reached)
                ahead |= rows > MOST_AHEAD and source in self._origins[root] and not self.merges[space.name].is_held_up
        return ahead

    def save(self, space: KeySpace) -> None:
        """Each sender's counts have a record of their own, so that a commit writes only those that have changed."""
        if merge := self.merges.get(space.name):
            self.far_ahead("")  # Forgets the lots that have been taken.
            posts = {root.name: self.posts[space.name, root.name] for root in space.flow.roots}
            saved = [merge.save(), {name: (post.clock, list(post.sent)) for name, post in posts.items()}]
            if saved != self._saved.get(space.name):
                self._saved[space.name] = saved
                space.writer.shuffle(saved)
            for root, sender, counts in merge.save_counts():
                space.writer.shuffle(counts, root, sender)

    def load(self, space: KeySpace, records: Mapping[tuple[Any, ...], Any]) -> None:
        """Takes the bodies of the records that `save` wrote, by what follows the space in their names."""
        if (merge := self.merges.get(space.name)) is None:
            return
        for part, saved in records.items():
            if not part:
                merge.load(saved[0])
                for name, (clock, sent) in saved[1].items():
                    if post := self.posts.get((space.name, name)):
                        post.clock = clock
                        post.sent += map(tuple, sent)
            elif not merge.load_counts(part[0], part[1], saved):
                space.writer.shuffle(None, *part)

    def _readers_of(self, inlet: str) -> list[KeySpace]:
        """Those within the partition."""
        return [space for space in self.spaces if not space.flow.shuffled and space.flow.roots[0].name == inlet]

    def _leads_out(self, inlet: str) -> bool:
        """Whether rows of this inlet come to a shuffle."""
        onward = (sender.inlet.name for reader in self._readers_of(inlet) for sender in reader.state.senders)
        return bool(self.posts_to(inlet)) or any(map(self._leads_out, onward))

    def _follow(self, space: KeySpace, clock: int) -> None:
        for sender in (sender for sender in space.state.senders if self._leads_out(sender.inlet.name)):
            if isinstance(sender, OpenPeriods):
                sender.close_to(clock)
                self.pass_on(space)
                continue
            for post in self.posts_to(sender.inlet.name):
                post.advance(clock)
            for reader in self._readers_of(sender.inlet.name):
                self._follow(reader, clock)

    def _take_times(self, post: Post, looked_at: Collection[str]) -> tuple[int, int, int]:
        """Gives its watermark's present, ceiling and newest. A replay looks at no source, so it has no idle time."""
        names = self._origins[post.root]
        sources = [self._sources[name] for name in names if name in self._sources and name in looked_at]
        feeder = next((s for s in self.spaces if any(sender.inlet is post.root for sender in s.state.senders)), None)
        present = NO_CLOCK
        if not post.root.holdback and (sources or names[0] in self.merges):  # Or flushes may yet come before it.
            present = feeder.present if feeder else sources[0].present - sources[0].reorder
            present = max(present, min(self.followed_presents.get(name, NO_CLOCK) for name in names))
        ceiling, post.ceiling = post.ceiling, END_OF_TIME
        if feeder and not isinstance(cast(Inlet, post.root).outlet, Periods):
            ceiling = min(ceiling, feeder.timers.limit)
        return present, ceiling, min((source.by_records - source.reorder for source in sources), default=NO_CLOCK)

    def _has_open_periods(self, root: Stream) -> bool:
        """On the way to the root, within this partition."""
        for space in self.spaces:
            for sender in (sender for sender in space.state.senders if sender.inlet is root):
                if isinstance(sender, OpenPeriods) and sender.has_open:
                    return True
                return not space.flow.shuffled and self._has_open_periods(space.flow.roots[0])
        return False

    def _status_of(self, root: Stream, now: int, sources: Mapping[str, SenderStatus]) -> SenderStatus:
        names = self._origins[root]
        if merge := self.merges.get(names[0]):
            return merge.status(now)
        ats, resting, drained, _ = zip(*(sources.get(name, SenderStatus(now)) for name in names), strict=True)
        return SenderStatus(min(ats) if all(resting) else now, all(resting), min(drained))
