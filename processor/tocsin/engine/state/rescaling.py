"""Moves keys between the saved states of an app's partitions. A worker and an exact replay both do it with this."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Any

import msgspec

from tocsin.columns import Key
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.reordering import RECORDS_A_LOT
from tocsin.engine.inputs.source_time import space_of
from tocsin.engine.state.blocks import FIRST_BLOCK, Block, in_order
from tocsin.engine.state.records import NO_CLOCK, Changes, Clocks, StateWriter, pack_any, unpack
from tocsin.engine.time.timers import in_key_order
from tocsin.language.model.plan import Plan
from tocsin.schemas import avro

Records = Mapping[bytes, bytes]
Departures = Mapping[tuple[str, Key], int]
"""The keys that leave one partition, each with the name of its space, and the partition that it goes to."""


def held_keys(engine: Engine) -> Iterator[tuple[str, Key]]:
    """Gives each key that has state or waits for REORDER, after the name of its space."""
    for space in engine.spaces:
        yield from ((space.name, key) for key in space.table.slot_of)
    for source in engine.sources.values():
        yield from ((source.name, key) for key in source.held_keys)


def encode_departures(departures: Departures) -> bytes:
    return pack_any([(space, key, taker) for (space, key), taker in departures.items()])


def decode_departures(data: bytes) -> Departures:
    return {(space, _as_key(key)): taker for space, key, taker in unpack(data)}


def keyed_records(records: Records) -> Iterator[tuple[bytes, str, Key]]:
    """Gives the name, the space and the key of each record that belongs to one key, as in version 1."""
    for name in records:
        if name.startswith((b'["key",', b'["chunk",')):
            _, space, key, *_ = msgspec.json.decode(name)
            yield name, space, _as_key(key)


def blocks_in(records: Records, space: str) -> list[tuple[int, Block]]:
    prefix = msgspec.json.encode(["block", space])[:-1] + b","
    return in_order({int(name[len(prefix) : -1]): value for name, value in records.items() if name.startswith(prefix)})


class Move:
    """Works out the changes to each partition's records. No rows may be on their way through the shuffle.

    A key that has state where it arrives, as after a record that someone sent there by hand, loses that state.
    """

    def __init__(self, plan: Plan, states: Mapping[int, Records], departures: Mapping[int, Departures]) -> None:
        self.changes: defaultdict[int, Changes] = defaultdict(dict)
        self._states, self._departures = states, departures
        self._flows = {flow.space: flow for flow in plan.flows}
        self._sources = {space_of(source): source.name for source in plan.sources}
        self._origins = {space: plan.origins(flow) for space, flow in self._flows.items()}
        self._origins |= {space: [name] for space, name in self._sources.items()}
        self._givers: defaultdict[tuple[int, str], set[int]] = defaultdict(set)
        for giver, leaving in departures.items():
            for space, taker in {(space, taker) for (space, _), taker in leaving.items()}:
                for origin in self._origins[space]:
                    self._givers[taker, origin].add(giver)
        self._move_keys()
        for space in self._flows:
            self._move_blocks(space)
        for space in self._sources:
            self._move_reordered(space)
        for taker in sorted({taker for taker, _ in self._givers}):
            for space in self._origins:
                self._set_clocks(taker, space)

    def givers(self, taker: int, origin: str) -> set[int]:
        """Gives the partitions from which this one takes keys of a source or of a shuffled space."""
        return self._givers.get((taker, origin), set())

    def _move_keys(self) -> None:
        arrivals = {(taker, *key) for leaving in self._departures.values() for key, taker in leaving.items()}
        for number, records in self._states.items():
            leaving = self._departures.get(number, {})
            for name, space, key in keyed_records(records):
                if space in self._sources:
                    continue
                if (taker := leaving.get((space, key))) is not None:
                    self.changes[taker][name] = records[name]
                if taker is not None or (number, space, key) in arrivals:
                    self.changes[number].setdefault(name, None)

    def _move_blocks(self, space: str) -> None:
        """Each partition's blocks get some more: one that removes keys, and then the parts about those that arrive."""
        blocks = {number: blocks_in(records, space) for number, records in self._states.items()}
        takers = {
            giver: {key: taker for (name, key), taker in leaving.items() if name == space}
            for giver, leaving in self._departures.items()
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
            writer = StateWriter(space, self.changes[number])
            for name, block in enumerate(added, start=max([FIRST_BLOCK - 1, *(name for name, _ in own)]) + 1):
                writer.block(name, block.encode())

    def _move_reordered(self, space: str) -> None:
        """The records that wait for REORDER are saved in numbered lots, whatever their keys, so lots are made anew."""
        if not any(name == space for leaving in self._departures.values() for name, _ in leaving):
            return
        prefix = msgspec.json.encode(["key", space])[:-1] + b","
        held: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
        for number, records in sorted(self._states.items()):
            lots = {name: _body(value) for name, value in records.items() if name.startswith(prefix)}
            self.changes[number] |= dict.fromkeys(lots)
            waiting = [(record, lot["columns"]) for lot in lots.values() for record in lot["records"]]
            for record, columns in sorted(waiting, key=lambda pair: pair[0][1]):
                taker = self._departures.get(number, {}).get((space, _as_key(record[3])), number)
                lots_there = held[taker]
                last = lots_there[-1] if lots_there else None
                if last is None or last["columns"] != columns or len(last["records"]) == RECORDS_A_LOT:
                    lots_there.append(last := {"columns": columns, "records": []})
                place = (len(lots_there) - 1) * RECORDS_A_LOT + len(last["records"])
                last["records"].append([record[0], place, *record[2:]])
        for number, lots_there in held.items():
            StateWriter(space, self.changes[number]).keys(range(len(lots_there)), lots_there)

    def _set_clocks(self, taker: int, space: str) -> None:
        """Keys that come together go on by the slowest clock that any of them had, so that none expires early."""
        if not (givers := {giver for origin in self._origins[space] for giver in self.givers(taker, origin)}):
            return
        name = msgspec.json.encode(["clock", space])
        saved = (self._states.get(number, {}).get(name) for number in sorted({taker, *givers}))
        found: Sequence[Clocks] = [clocks for value in saved if value and (clocks := _body(value))[0] > NO_CLOCK]
        if not found:
            return
        clock, of_sources, closed, *more = min(found, key=lambda clocks: clocks[0])
        # But a late record must not open a period that any giver has flushed. A slow key's flush may still come.
        if space in self._flows and not any(root.holdback for root in self._flows[space].roots):
            closed = {name: max(clocks[2].get(name, start) for clocks in found) for name, start in closed.items()}
        if ceilings := [clocks[3]["ceiling"] for clocks in found if clocks[3:] and "ceiling" in clocks[3]]:
            more = [(more[0] if more else {}) | {"ceiling": min(ceilings)}]
        StateWriter(space, self.changes[taker]).clocks([clock, of_sources, closed, *more])


def _as_key(key: Any) -> Key:
    return tuple(key) if isinstance(key, list) else key


def _body(value: bytes) -> Any:
    return unpack(avro.decode_state(value))
