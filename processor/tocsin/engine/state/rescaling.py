"""This module moves keys between the saved states of an app's partitions, for a worker and an exact replay alike."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain, count
from typing import Any

import msgspec

from tocsin.columns import Key
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.reordering import RECORDS_A_LOT
from tocsin.engine.inputs.source_time import task_name_of
from tocsin.engine.state.blocks import FIRST_BLOCK, Block, in_order
from tocsin.engine.state.records import Changes, StateWriter, Watermarks, as_key, body_of
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.timers import in_key_order
from tocsin.language.model.plan import Plan
from tocsin.schemas.msgpack import pack_any, unpack

Records = Mapping[bytes, bytes]
MovedKeys = Mapping[tuple[str, Key], int]
"""This maps each key that leaves a partition, after the name of its task, to the partition that it goes to."""


def held_keys(engine: Engine) -> Iterator[tuple[str, Key]]:
    """Yields each key that has state or waits for REORDER, after the name of its task."""
    for task in engine.tasks:
        yield from ((task.name, key) for key in task.table.slot_of)
    for source in engine.sources.values():
        yield from ((source.name, key) for key in source.held_keys)


def encode_moved_keys(moved_keys: MovedKeys) -> bytes:
    return pack_any([(task_name, key, taker) for (task_name, key), taker in moved_keys.items()])


def decode_moved_keys(data: bytes) -> MovedKeys:
    return {(task_name, as_key(key)): taker for task_name, key, taker in unpack(data)}


def keyed_records(records: Records) -> Iterator[tuple[bytes, str, Key]]:
    """Yields the name, the task's name and the key of each record that belongs to one key, as in version 1."""
    for name in records:
        if name.startswith((b'["key",', b'["chunk",')):
            _, task_name, key, *_ = msgspec.json.decode(name)
            yield name, task_name, as_key(key)


def blocks_in(records: Records, task_name: str) -> list[tuple[int, Block]]:
    """Returns a task's blocks with their numbers, oldest first."""
    prefix = msgspec.json.encode(["block", task_name])[:-1] + b","
    return in_order({int(name[len(prefix) : -1]): value for name, value in records.items() if name.startswith(prefix)})


class Move:
    """A move works out the `changes` to each partition's records. No rows may be on their way through the shuffle.

    A *giver* is a partition that keys leave, and a *taker* one at which they arrive. A key that already has state where
    it arrives, as after a record that someone sent there by hand, loses that state.
    """

    def __init__(self, plan: Plan, states: Mapping[int, Records], moved_keys: Mapping[int, MovedKeys]) -> None:
        self.changes: defaultdict[int, Changes] = defaultdict(dict)
        self._states, self._moved_keys = states, moved_keys
        self._stages = {stage.task_name: stage for stage in plan.stages}
        self._sources = {task_name_of(source): source.name for source in plan.sources}
        self._origins = {task_name: plan.origins(stage) for task_name, stage in self._stages.items()}
        self._origins |= {task_name: [name] for task_name, name in self._sources.items()}
        self._givers: defaultdict[tuple[int, str], set[int]] = defaultdict(set)
        for giver, leaving in moved_keys.items():
            for task_name, taker in {(task_name, taker) for (task_name, _), taker in leaving.items()}:
                for origin in self._origins[task_name]:
                    self._givers[taker, origin].add(giver)
        self._move_keys()
        for task_name in self._stages:
            self._move_blocks(task_name)
        for task_name in self._sources:
            self._move_reordered(task_name)
        for taker in sorted({taker for taker, _ in self._givers}):
            for task_name in self._origins:
                self._set_watermarks(taker, task_name)

    def givers(self, taker: int, origin: str) -> set[int]:
        """Returns the partitions from which this one takes keys of a source or of a shuffled task."""
        return self._givers.get((taker, origin), set())

    def _move_keys(self) -> None:
        """Moves the records of version 1, each of which belongs to one key."""
        arrivals = {(taker, *key) for leaving in self._moved_keys.values() for key, taker in leaving.items()}
        for number, records in self._states.items():
            leaving = self._moved_keys.get(number, {})
            for name, task_name, key in keyed_records(records):
                if task_name in self._sources:
                    continue
                if (taker := leaving.get((task_name, key))) is not None:
                    self.changes[taker][name] = records[name]
                if taker is not None or (number, task_name, key) in arrivals:
                    self.changes[number].setdefault(name, None)

    def _move_blocks(self, task_name: str) -> None:
        """Adds blocks to each partition: one that removes keys, and then the parts about the keys that arrive."""
        blocks = {number: blocks_in(records, task_name) for number, records in self._states.items()}
        takers = {
            giver: {key: taker for (name, key), taker in leaving.items() if name == task_name}
            for giver, leaving in self._moved_keys.items()
        }
        for number in sorted({n for giver, own in takers.items() for taker in own.values() for n in (giver, taker)}):
            own = blocks.get(number, [])
            arriving = {giver: {key for key in keys if keys[key] == number} for giver, keys in sorted(takers.items())}
            removed = in_key_order({*takers.get(number, ()), *chain(*arriving.values())})
            sequences = count(max((block.sequence for _, block in own), default=0) + 1)
            added = [Block(next(sequences), len(removed), removed, 0, b"", {}, {})]
            for giver, keys in arriving.items():
                parts = (block.only(keys.__contains__, next(sequences)) for _, block in blocks[giver] if keys)
                added += [part for part in parts if part.length or part.removed]
            writer = StateWriter(task_name, self.changes[number])
            for name, block in enumerate(added, start=max([FIRST_BLOCK - 1, *(name for name, _ in own)]) + 1):
                writer.block(name, block.encode())

    def _move_reordered(self, task_name: str) -> None:
        """Moves the records that wait for REORDER. They are saved in lots of mixed keys, so the lots are made anew."""
        if not any(name == task_name for leaving in self._moved_keys.values() for name, _ in leaving):
            return
        prefix = msgspec.json.encode(["key", task_name])[:-1] + b","
        held: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
        for number, records in sorted(self._states.items()):
            lots = {name: body_of(value) for name, value in records.items() if name.startswith(prefix)}
            self.changes[number] |= dict.fromkeys(lots)
            waiting = [(record, lot["columns"]) for lot in lots.values() for record in lot["records"]]
            for record, columns in sorted(waiting, key=lambda pair: pair[0][1]):
                taker = self._moved_keys.get(number, {}).get((task_name, as_key(record[3])), number)
                lots_there = held[taker]
                last = lots_there[-1] if lots_there else None
                if last is None or last["columns"] != columns or len(last["records"]) == RECORDS_A_LOT:
                    last = {"columns": columns, "records": []}
                    lots_there.append(last)
                place = (len(lots_there) - 1) * RECORDS_A_LOT + len(last["records"])
                last["records"].append([record[0], place, *record[2:]])
        for number, lots_there in held.items():
            StateWriter(task_name, self.changes[number]).keys(range(len(lots_there)), lots_there)

    def _set_watermarks(self, taker: int, task_name: str) -> None:
        """Sets the taker's watermark to the lowest that any of its keys had, so that none expires early."""
        if not (givers := {giver for origin in self._origins[task_name] for giver in self.givers(taker, origin)}):
            return
        name = msgspec.json.encode(["clock", task_name])
        saved = (self._states.get(number, {}).get(name) for number in sorted({taker, *givers}))
        found: list[Watermarks] = [each for each in map(body_of, filter(None, saved)) if each[0] > NO_WATERMARK]
        if not found:
            return
        watermark, of_sources, closed, *more = min(found, key=lambda each: each[0])
        # But a late record must not open a window that any giver has flushed. A slow key's flush may still come.
        if task_name in self._stages and not any(root.waits_for_flushes for root in self._stages[task_name].roots):
            closed = {name: max(each[2].get(name, start) for each in found) for name, start in closed.items()}
        if ceilings := [each[3]["ceiling"] for each in found if each[3:] and "ceiling" in each[3]]:
            more = [(more[0] if more else {}) | {"ceiling": min(ceilings)}]
        StateWriter(task_name, self.changes[taker]).watermarks([watermark, of_sources, closed, *more])
