"""A graft moves warm state from a backfill's engine into the running one, while both stand at the same cut.

State travels in the form in which it is saved, and is found by the names of its state columns.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

import msgspec

from tocsin.engine.backfill.cuts import Cut, catch_up, tasks_of
from tocsin.engine.backfill.verdicts import Verdict, as_key, carry_out, count_of
from tocsin.engine.engine import Engine
from tocsin.engine.groups.session_state import SessionsColumn, SessionSketches
from tocsin.engine.groups.tumbling_state import SketchesColumn, TumblingColumn
from tocsin.engine.rules.firing import RuleState
from tocsin.engine.state.columns import StateColumn
from tocsin.engine.state.typed_columns import WholeColumn
from tocsin.engine.task import Task
from tocsin.language.analysis.state_parts import Part
from tocsin.schemas.msgpack import pack_any, unpack, unpacker

MergeMode = Literal["replace", "overlay", "update", "fill", "support", "raise"]
"""How a state column of the backfill's meets the running one.

- `replace` takes the place of every key's value, and `overlay` of those that the backfill has a value for.
- `fill` gives a value only to a key that has none.
- `update` and `support` are as `overlay` and `fill`, but they are no reason to add a key.
- `raise` takes the later of two times, and adds no key either.
"""

_BY_KIND: dict[str, MergeMode] = {"latest": "raise", "seen": "support", "lag": "support", "newest": "update"}
_BY_KIND["entry"] = "fill"  # An entry that a warm group counts has to expire here too.
_ADDING = ("replace", "overlay", "fill")
_ONLY_IF_USED = ("attempts", "entry", "lag", "newest", "partner", "periods", "waiting", "sessions")
"""The typed state columns whose first value means that the key has nothing in them."""
_INDEX_PLACES: dict[str, Any] = {"newest": "index", "waits": 2}
"""Where a saved value has the index of a record."""


class WarmKey(msgspec.Struct, array_like=True):
    key: Any
    state_columns: dict[str, Any]


class WarmTask(msgspec.Struct):
    manners: dict[str, MergeMode]
    keys: list[WarmKey]
    verdicts: list[Verdict]


class Graft(msgspec.Struct, rename={"tasks": "spaces"}):
    """All that a backfill has for one partition."""

    cuts: dict[str, Cut]
    tasks: dict[str, WarmTask]
    records: dict[str, list[tuple[Any, dict[str, Any]]]]
    """What each suspended output topic has missed: keys, and fields by name."""

    def encode(self) -> bytes:
        return pack_any(self)


decode_graft = unpacker(Graft)


def manners_of(task: Task, cold: Collection[Part], woken: Iterable[RuleState]) -> dict[str, MergeMode]:
    """Returns how each state column that is to travel is merged. `woken` has the rules that the backfill judged."""
    own = [part for part in cold if part.task_name == task.name]
    windows = {part.name for part in own if part.kind == "window"}
    named = {f"{part.kind}:{part.name}" for part in own}
    judging = {column for state in woken for column in condition_columns(task, state)}
    if not (own or judging):
        return {}
    manners: dict[str, MergeMode] = {}
    for name in (name for name, column in task.table.state_columns.items() if column.is_saved):
        kind, _, subject = name.partition(":")
        if name in judging:
            manners[name] = "replace"
        elif subject in windows or name in named or name.rpartition(":")[0] in named:
            manners[name] = "overlay"
        elif kind in _BY_KIND or name == "unflushed":
            manners[name] = _BY_KIND.get(kind, "overlay")
    return manners


def condition_columns(task: Task, state: RuleState) -> list[str]:
    """Returns the names of a rule's state columns, but for those that firings change. Verdicts update those."""
    own = [name for name in task.table.state_columns if name.partition(":")[2] in (state.name, state.life)]
    return [name for name in own if name not in state.firing_columns]


def warm_keys(task: Task, manners: Mapping[str, MergeMode]) -> list[WarmKey]:
    table, numbered = task.table, _numbered(task, manners)
    found = [WarmKey(key, {}) for key in table.keys] if manners else []
    for name in manners:
        column, slots = table.state_columns[name], list(range(len(table)))
        slots = list(filter(column.is_used, slots)) if name.partition(":")[0] in _ONLY_IF_USED else slots
        for slot, value in zip(slots, unpack(pack_any(column.saved_values(slots))), strict=True):
            if value is not None:
                found[slot].state_columns[name] = value
    for slot, each in enumerate(found):
        _count_back(task, slot, each.state_columns, numbered)
    return found


def apply_graft(engine: Engine, origin: str, graft: Graft) -> None:
    """Merges a graft in. Call it while the origin's rules are still suspended, and then `Engine.take_rules`."""
    if cut := graft.cuts.get(origin):
        # After a first start, the backfill knows of a time that no record has told this engine yet.
        catch_up(engine, origin, cut)
    for task in tasks_of(engine, origin):
        if warm := graft.tasks.get(task.name):
            _graft_task(task, warm)
        for name in (name for name in graft.records if name in task.stage.own and name in engine.outputs.records):
            fields = [field.name for field in engine.plan.streams[name].fields]
            rows = [(as_key(key), tuple(map(record.get, fields))) for key, record in graft.records[name]]
            engine.outputs.records[name] += rows
            engine.outputs.times.setdefault(name, []).extend([task.present] * len(rows))


def _graft_task(task: Task, warm: WarmTask) -> None:
    table, known = task.table, len(task.table.keys)
    manners = {name: manner for name, manner in warm.manners.items() if name in table.state_columns}
    numbered = _numbered(task, manners)
    carry_out(task, warm.verdicts)
    for column in (table.state_columns[name] for name, manner in manners.items() if manner == "replace"):
        for slot in filter(column.is_used, range(len(table))):
            column.reset(table.touch(slot))
    for each in warm.keys:
        key = as_key(each.key)
        key_state = {name: value for name, value in each.state_columns.items() if name in manners}
        if key in table.slot_of or any(manners[name] in _ADDING for name in key_state):
            slot = table.add(key, each.state_columns["latest"]["value"])
            _count_back(task, slot, key_state, numbered)
            for name in key_state:
                _graft_column(table.state_columns[name], manners[name], slot, key_state)
    task.state.resume()
    for slot in reversed(range(known, len(table.keys))):
        task.state.lifetimes.release(slot)  # A key that only a verdict has brought may be forgotten already.


def _graft_column(column: StateColumn, manner: MergeMode, slot: int, key_state: Mapping[str, Any]) -> None:
    value = key_state[column.name]
    if isinstance(column, WholeColumn) and manner == "raise":
        column[slot] = max(column[slot], value["value"])
    elif isinstance(column, TumblingColumn | SessionsColumn):
        column.graft_with(slot, value, key_state.get(column.sketches.name))
    elif isinstance(column, SketchesColumn | SessionSketches):
        pass  # They come with their windows.
    elif manner not in ("fill", "support") or not column.is_used(slot):
        column.graft(slot, value)


def _numbered(task: Task, names: Iterable[str]) -> dict[str, tuple[Any, Any]]:
    """Returns the state columns that hold a record's index, each with its place and the record's stream."""
    streams = {**task.stage.streams, **{state.name: rule.stream for rule, state in task.state.rules.items()}}
    parts = {name: name.partition(":") for name in names}
    return {name: (_INDEX_PLACES[kind], streams[of]) for name, (kind, _, of) in parts.items() if kind in _INDEX_PLACES}


def _count_back(task: Task, slot: int, key_state: dict[str, Any], numbered: Mapping[str, tuple[Any, Any]]) -> None:
    """Turns the indexes of records into how many records have come since, or back again."""
    for name, (place, stream) in numbered.items():
        if name in key_state:
            key_state[name][place] = max(count_of(task, stream, slot) - key_state[name][place], 0)
