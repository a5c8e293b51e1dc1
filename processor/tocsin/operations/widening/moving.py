"""The changes to the state topic that take each key to its new partition."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from tocsin import avro
from tocsin.compiler.runtime import Key
from tocsin.delivery.state import KEY_PREFIX
from tocsin.engine.episodes import Episode
from tocsin.engine.records import NO_CLOCK, Changes, Clocks, StateWriter, unpack
from tocsin.engine.rules import EPISODE_CELL
from tocsin.kafka.restore import Restored
from tocsin.operations.widening.placement import Placement

Records = Mapping[bytes, bytes]


def keyed_records(records: Records) -> Iterator[tuple[bytes, str, Key, bool]]:
    """Each one's name, space and key, and whether it is the key's own and not a chunk."""
    for name in records:
        if name.startswith((b'["key",', b'["chunk",')):
            kind, space, key, *_ = msgspec.json.decode(name)
            yield name, space, tuple(key) if isinstance(key, list) else key, kind == "key"


class Move:
    def __init__(self, restored: Mapping[int, Restored], placement: Placement, width: int) -> None:
        self.keys = 0
        self.changes: dict[int, Changes] = {number: {} for number in range(width)}
        self._restored, self._placement = restored, placement
        self._givers: dict[int, set[int]] = defaultdict(set)
        """The partitions whose keys each gets."""
        arrivals: dict[tuple[str, Key], int] = {}
        strays: list[tuple[int, bytes, tuple[str, Key]]] = []
        for number, old in restored.items():
            episodes: dict[str, int] = {}
            for name, space, key, is_own in keyed_records(old.records):
                before, after = placement.homes(space, key) or (number, number)
                if before != number:
                    strays.append((number, name, (space, key)))
                elif after != number:
                    self._carry(name, number, after)
                    arrivals[space, key] = after
                    episodes |= dict.fromkeys(_episodes(old.records[name]) if is_own else (), after)
            for name in old.records:
                if name.startswith(KEY_PREFIX) and (rest := msgspec.json.decode(name)[3:]) and rest[0] in episodes:
                    self._carry(name, number, episodes[rest[0]])
        for number, name, key in strays:
            if arrivals.get(key) == number:
                self.changes[number].setdefault(name, None)
        self.keys = len(arrivals)
        for number, givers in self._givers.items():
            self._set_clocks(number, givers | ({number} & restored.keys()))

    def checkpoint(self, number: int) -> dict[str, Any]:
        """Apart from its inputs. With no plan's fingerprint, a new partition begins its journal as usual."""
        new: dict[str, Any] = {"plan": "", "reads": [], "cursors": [], "tables": {}, "table_faults": {}, "merges": {}}
        new |= {"actions": [], "journalled": 0, "tables_copied": 0, "epochs": {}}
        own = (self._restored[number].checkpoint if number in self._restored else None) or new
        givers = [self._restored[giver].checkpoint or new for giver in sorted(self._givers.get(number, ()))]
        reads = [read for checkpoint in (own, *givers) for read in checkpoint["reads"]]
        slowest = {read["source"]: read for read in sorted(reads, key=lambda read: read["wall"] - read["clock"])}
        unused = {"emitted": 0, "settled": 0, "offset": 0}
        cursors = [cursor | unused for checkpoint in givers for cursor in checkpoint["cursors"]] + own["cursors"]
        by_address = {(cursor["action"], cursor["target"]): cursor for cursor in cursors}
        # After the drain, all partitions have taken the same stored rules.
        epochs = max((checkpoint["epochs"] for checkpoint in (own, *givers)), key=len)
        own = own | {"warming": None}  # The input before this point is in the wrong partitions to warm from.
        return own | {"epochs": epochs, "reads": list(slowest.values()), "cursors": list(by_address.values())}

    def _carry(self, name: bytes, giver: int, taker: int) -> None:
        self.changes[giver][name], self.changes[taker][name] = None, self._restored[giver].records[name]
        self._givers[taker].add(giver)

    def _set_clocks(self, number: int, givers: set[int]) -> None:
        """To the slowest that any of its keys has lived by, so that none expires early."""
        clocks: dict[str, list[Clocks]] = defaultdict(list)
        for giver in givers:
            for name, value in self._restored[giver].records.items():
                if name.startswith(b'["clock",') and (saved := unpack(avro.decode_state(value)))[0] > NO_CLOCK:
                    clocks[msgspec.json.decode(name)[1]].append(saved)
        for space, found in clocks.items():
            clock, of_sources, closed, *_ = min(found, key=lambda saved: saved[0])
            # But a late record must not open what any giver has flushed. A slow key's flush may still come.
            if not self._placement.takes_flushes(space):
                closed = {name: max(saved[2].get(name, start) for saved in found) for name, start in closed.items()}
            StateWriter(space, self.changes[number]).clocks((clock, of_sources, closed))


def _episodes(value: bytes) -> list[str]:
    cells = unpack(avro.decode_state(value)) if EPISODE_CELL.encode() in value else {}
    return [msgspec.convert(cell, Episode).opening.id for name, cell in cells.items() if name.startswith(EPISODE_CELL)]
