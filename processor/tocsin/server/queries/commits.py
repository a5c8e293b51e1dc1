"""This module puts one partition's state records together into whole commits, and makes changed rows of those."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from tocsin.columns import Key
from tocsin.delivery.correlation.status import MEMBER_PREFIX
from tocsin.engine.expressions.queries import Row
from tocsin.engine.state import version1
from tocsin.engine.state.blocks import Block, KeyState, SavedKeyStates
from tocsin.engine.state.records import BLOCK_RECORD, SavedTask
from tocsin.kafka.changelog.state import CHECKPOINT_KEY
from tocsin.schemas import avro
from tocsin.schemas.msgpack import unpack
from tocsin.server.queries.relations import Offer

RowChanges = dict[str, Row | None]
"""Rows by their id, with None for a row that has gone."""

_KEY_RECORD = b'["key",'


class Commits:
    """A commit's records wait here until its checkpoint has come, so that no answer shows half of one."""

    def __init__(self, partition: int, offers: Mapping[str, Offer]) -> None:
        self.checkpoint: dict[str, Any] | None = None
        """The checkpoint of the last commit that `take` returned."""
        self._partition, self._offers = partition, offers
        # Most records of version 1 hold only windows, and are passed over without being decoded.
        self._matters = re.compile(b"|".join(re.escape(o.column.encode()) for o in offers.values()) or b"(?!)").search
        self._has_alerts = any(offer.kind == "alerts" for offer in offers.values())
        self._members: dict[bytes, bytes | None] = {}
        self._parts: dict[bytes, dict[int, bytes]] = {}
        self._open: dict[bytes, bytes | None] = {}
        self._whole: dict[bytes, bytes | None] = {}
        self._rows: dict[object, list[tuple[str, str]]] = {}
        """The relation and id of the rows that each key gave. In version 1 it goes by its record's name."""
        self._prefixes = tuple(offer.column for offer in offers.values())
        self._in_parts = {offer.column for offer in offers.values() if offer.is_saved_in_parts}
        self._tasks: defaultdict[str, SavedKeyStates] = defaultdict(lambda: SavedKeyStates(self._is_wanted))
        self._blocks: dict[bytes, list[Key]] = {}
        """The keys that each block gave rows for, by the name of its record."""
        self._last_block: dict[tuple[str, Key], list[Key]] = {}
        """For each key, the last of those lists to have it. Neither a block's name nor its sequence is unique."""

    def add(self, name: bytes, value: bytes | None) -> bool:
        """Takes a state record, and returns whether it ends a commit."""
        if not name.endswith(b"]"):
            whole, _, number = name.rpartition(b"#")
            if value is not None and whole.startswith((_KEY_RECORD, BLOCK_RECORD, MEMBER_PREFIX, CHECKPOINT_KEY)):
                self._parts.setdefault(whole, {})[int(number)] = value
            return False
        if self._parts and (parts := self._parts.pop(name, None)) and value is not None:  # They come before it.
            value = b"".join([value, *(parts[number] for number in sorted(parts))])
        if name == CHECKPOINT_KEY:
            self._whole |= self._open | {name: value}
            self._open = {}
            return True
        if name.startswith(BLOCK_RECORD) or (self._has_alerts and name.startswith(MEMBER_PREFIX)):
            self._open[name] = value
        elif name.startswith(_KEY_RECORD):
            if value is not None and self._matters(value):
                self._open[name] = value
            elif name in self._rows or name in self._whole or name in self._open:
                self._open[name] = None
        return False

    def take(self) -> dict[str, RowChanges]:
        """Returns, by relation, the changes of the commits since the last call."""
        records, self._whole = self._whole, {}
        if checkpoint := records.pop(CHECKPOINT_KEY, None):
            self.checkpoint = avro.decode("checkpoint", checkpoint)
        changes: defaultdict[str, RowChanges] = defaultdict(dict)
        self._members |= {name: records.pop(name) for name in list(records) if name.startswith(MEMBER_PREFIX)}
        blocks = {name: records.pop(name) for name in list(records) if name.startswith(BLOCK_RECORD)}
        for name in records:
            self._show(changes, name, "", None, {})
        replaced = [(_task_of(name), self._blocks.pop(name)) for name in blocks if name in self._blocks]
        decoded = [(name, Block.decode(value)) for name, value in blocks.items() if value is not None]
        for name, block in sorted(decoded, key=lambda pair: pair[1].sequence):
            self._apply(changes, name, block)
        # A block is deleted only once later ones have all its keys that are left. Compaction may hide the others' end.
        for task_name, keys in replaced:
            for key in (key for key in keys if self._last_block.get((task_name, key)) is keys):
                del self._last_block[task_name, key], self._tasks[task_name].by_key[key]
                self._show(changes, (task_name, key), task_name, key, {})
        for name, value in records.items():  # A record of version 1 counts over whatever the blocks say of its key.
            if value is not None:
                _, task_name, key = msgspec.json.decode(name)
                self._show(changes, name, task_name, key, self._upgraded(value))
        return dict(changes)

    def take_members(self) -> dict[bytes, bytes | None]:
        """Returns the changed records of the correlator's members, from the commits that `take` has returned."""
        members, self._members = self._members, {}
        return members

    def _is_wanted(self, column: str) -> bool:
        return column.startswith(self._prefixes)

    def _upgraded(self, value: bytes) -> KeyState:
        old = {name: saved for name, saved in unpack(avro.decode_state(value)).items() if self._is_wanted(name)}
        return version1.upgraded(old, SavedTask(), None, {name: o.plan_column for name, o in self._offers.items()})

    def _apply(self, changes: defaultdict[str, RowChanges], name: bytes, block: Block) -> None:
        saved = self._tasks[task_name := _task_of(name)]
        found, gone = saved.apply(block)
        self._blocks[name] = found
        for key in gone:
            del self._last_block[task_name, key]
            self._show(changes, (task_name, key), task_name, key, {})
        for key in found:
            self._last_block[task_name, key] = found
            key_state = saved.by_key[key]
            self._show(changes, (task_name, key), task_name, key, key_state)
            # A later block may have only what a list has gained, or the panes that have changed.
            saved.by_key[key] = {n: v for n, v in key_state.items() if isinstance(v, list) or n in self._in_parts}

    def _show(
        self, changes: defaultdict[str, RowChanges], owner: object, task_name: str, key: Key, key_state: KeyState
    ) -> None:
        """Replaces the rows of one key."""
        for relation, id in self._rows.pop(owner, ()):
            changes[relation][id] = None
        if not key_state:
            return
        parts = list(key) if isinstance(key, list | tuple) else [key]
        for relation, offer in self._offers.items():
            for mark, row in offer.rows_of(task_name, parts, key_state):
                id = msgspec.json.encode([*offer.id_of(parts), mark, self._partition]).decode()
                changes[relation][id] = row
                self._rows.setdefault(owner, []).append((relation, id))


def _task_of(name: bytes) -> str:
    return str(msgspec.json.decode(name)[1])
