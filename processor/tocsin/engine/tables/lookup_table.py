"""This module holds a TABLE's rows, and has the ways in which LOOKUP finds one: by key, IP network or range."""

import hashlib
import ipaddress
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakSet

from tocsin.columns import Key
from tocsin.common.errors import RunError
from tocsin.engine.outputs import Count
from tocsin.engine.tables.lookalikes import plain_spelling
from tocsin.engine.time.timers import in_key_order
from tocsin.language import limits
from tocsin.language.model.relations import Match
from tocsin.language.model.sources import Source
from tocsin.plugin import Type
from tocsin.schemas.msgpack import pack

TableRow = Sequence[Any]
Finder = Callable[[Any], TableRow | None]
Address = tuple[int, int, str]
"""An IP address: its version, its number and its usual spelling."""

_LONGEST_ADDRESS = 100


class TableFull(RunError):
    """A table has no room for a new key. It is left as it was."""


class ChangedKeys:
    """A table adds each key whose row may have changed, and the one who watches it takes them out."""

    def __init__(self) -> None:
        self.keys: set[Key] = set()


class LookupTable:
    """A table may be changed between batches, and shared by engines."""

    def __init__(self, table: Source) -> None:
        self.table = table
        self._rows: dict[Key, TableRow] = {}
        self.rows: Mapping[Key, TableRow] = self._rows
        self.digest = 0
        """A hash that is equal for equal rows, however they came about."""
        self._by_text = [field.type for field in table.key_fields] == [Type.STRING]
        self._respelt: dict[Key, Key] = {}
        """The keys that aren't in their plain spelling, by that spelling."""
        self._networks = Networks()
        self._ranges: dict[tuple[int, int], Ranges] = {}
        self._watchers = WeakSet[ChangedKeys]()

    def watch(self) -> ChangedKeys:
        """Returns where the table notes its changes from now on, for as long as the caller keeps that."""
        self._watchers.add(changed := ChangedKeys())
        return changed

    def put(self, key: Key, row: TableRow | None) -> bool:
        """Sets a row, or removes it if `row` is None. Returns False if that changes nothing. Raises TableFull."""
        before = self._rows.get(key)
        if (before is None) == (row is None) and pack(before) == pack(row):
            return False
        if row is None:
            del self._rows[key]
        elif before is None and len(self._rows) >= limits.TABLE_ROWS:
            name = self.table.name
            raise TableFull(f"the table {name} has over {limits.TABLE_ROWS:,} rows, which is too many to hold")
        else:
            self._rows[key] = row
        self.digest ^= _hash(key, before) ^ _hash(key, row)
        self._reindex(key, row is not None)
        if (plain := plain_spelling(key)) != key:
            if row is not None:
                self._respelt[plain] = key
            elif self._respelt.get(plain) == key:
                del self._respelt[plain]
        return True

    def clear(self) -> None:
        for key in list(self.rows):
            self.put(key, None)

    def finder(self, match: Match, lookalikes: Count | None = None) -> Finder:
        """Returns what finds a row. It counts in `lookalikes` the misses for which the table has a lookalike key."""
        if (bounds := match.bounds) is not None:
            return lambda value: None if value is None else self.ranges(bounds).find(value, *match.open_ends)
        if all(field.type is not Type.STRING for field in self.table.key_fields):
            return self.rows.get
        get, respelt, by_text = self.rows.get, self._respelt, self._by_text

        def find(key: Any) -> TableRow | None:
            if (row := get(key)) is not None or key is None:
                return row
            if by_text and self.has_networks and (row := self._by_network(key)):
                return row
            # Nearly all lookups in a block list miss, so the usual text is passed over quickly.
            is_plain = by_text and key >= "1" and key.isascii()
            if lookalikes is not None and (respelt or not is_plain):
                plain = key if is_plain else plain_spelling(key)
                if get(respelt.get(plain, plain)) is not None:
                    lookalikes.value += 1
            return None

        return find

    @property
    def has_networks(self) -> bool:
        return bool(self._networks.by_size)

    def networks_of(self, address: Address) -> Iterator[tuple[int, str]]:
        """Yields the host bits and the key of each network that holds the address, the narrowest first."""
        return self._networks.holding(address)

    def ranges(self, bounds: tuple[int, int]) -> "Ranges":
        return self._ranges.get(bounds) or self._ranges.setdefault(bounds, Ranges(self.rows, *bounds))

    def _reindex(self, key: Key, present: bool) -> None:
        self._ranges.clear()
        for changed in self._watchers if self.table.is_roster else ():
            changed.keys.add(key)
        if self._by_text and "/" in key:
            self._networks.note(key, present)

    def _by_network(self, text: str) -> TableRow | None:
        if len(text) > _LONGEST_ADDRESS or (address := _address(text)) is None:
            return None
        if row := self.rows.get(address[2]):
            return row
        for _, key in self.networks_of(address):
            if row := self.rows.get(key):
                return row
        return None


class Networks:
    """An index of those keys of a table that spell an IP network."""

    def __init__(self) -> None:
        self.by_size: dict[tuple[int, int], dict[int, set[str]]] = {}
        """The keys by IP version and host bits, and then by prefix. The longest prefix comes first."""

    def note(self, key: str, present: bool) -> None:
        try:
            network = ipaddress.ip_network(key.strip(), strict=False)
        except ValueError:
            return
        size = network.version, network.max_prefixlen - network.prefixlen
        if size not in self.by_size:
            self.by_size = dict(sorted({**self.by_size, size: {}}.items()))
        keys = self.by_size[size].setdefault(int(network.network_address) >> size[1], set())
        (keys.add if present else keys.discard)(key)

    def holding(self, address: Address) -> Iterator[tuple[int, str]]:
        for (version, host_bits), prefixes in self.by_size.items():
            if version == address[0] and (keys := prefixes.get(address[1] >> host_bits)):
                for key in sorted(keys):
                    yield host_bits, key


class Ranges:
    """Finds the range that holds a value. The one that starts last wins, then the shortest. A NULL end is no end."""

    def __init__(self, rows: Mapping[Key, TableRow], low: int, high: int) -> None:
        def ends(row: TableRow) -> tuple[Any, Any]:
            return float("-inf") if row[low] is None else row[low], float("inf") if row[high] is None else row[high]

        self._rows = [rows[key] for key in in_key_order(rows)]
        self._rows.sort(key=lambda row: ends(row)[1], reverse=True)
        self._rows.sort(key=lambda row: ends(row)[0])
        self._lows, self._highs = ([ends(row)[side] for row in self._rows] for side in (0, 1))
        self._wider: list[int] = []
        """For each range, the nearest earlier one that ends later."""
        for n, end in enumerate(self._highs):
            earlier = n - 1
            while earlier >= 0 and self._highs[earlier] <= end:
                earlier = self._wider[earlier]
            self._wider.append(earlier)

    def find(self, value: Any, open_low: bool, open_high: bool) -> TableRow | None:
        n = (bisect_left if open_low else bisect_right)(self._lows, value) - 1
        while n >= 0 and (self._highs[n] < value or (open_high and self._highs[n] == value)):
            n = self._wider[n]
        return self._rows[n] if n >= 0 else None


@lru_cache(maxsize=65_536)
def _address(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    address = getattr(address, "ipv4_mapped", None) or address
    return address.version, int(address), str(address)


def _hash(key: Key, row: TableRow | None) -> int:
    return 0 if row is None else int.from_bytes(hashlib.blake2b(pack((key, row)), digest_size=8).digest()) >> 1
