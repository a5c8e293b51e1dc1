"""This module lays out a key's attempts.

A key has one log, with an entry for each record that began an attempt or was taken by one. A record begins at most one
attempt, so its entry holds that attempt too, and the order of the log is the attempts' order of age.
"""

from collections.abc import Sequence

from tocsin.engine.expressions.planner import kind_of_value
from tocsin.engine.program.values import TIME
from tocsin.engine.state.key_index import Cursor, Part
from tocsin.engine.state.layout import Layout, StateField
from tocsin.engine.state.logs import LOG_WIDTH, Log, entry
from tocsin.engine.state.typed_columns import LogColumn
from tocsin.kernels import Ints, Many, Object, Struct
from tocsin.kernels.primitives import view
from tocsin.language.model.sequences import EventSequence

TIME_AT, USED, TAKEN, SINCE, DISTANCES = range(5)
"""These are the offsets in an entry. The record's fields follow the distances.

- `TIME_AT` is the record's time, and `USED` says whether the record is in a match.
- `TAKEN` is how many records the attempt has taken. It is 0 if the record began none, or the attempt has ended.
- `SINCE` is for an attempt that waits out a last NOT. Its timer is due WITHIN after that.
- From `DISTANCES` on, each word says how many entries further on one of the attempt's records is.
"""


class Attempts(LogColumn):
    """This column has each key's log, the `SINCE` of its next timer, and its chains, which are not saved."""

    def __init__(self, sequence: EventSequence, places: Sequence[int]) -> None:
        """An entry has the columns at these places of the sequence's input."""
        ids, columns = sequence.inputs[0].column_ids, sequence.inputs[0].columns
        fields = [StateField(ids[n], kind_of_value(columns[n].value), columns[n].null) for n in places]
        own = ["time", "used", "taken", "since", *(f"record {n}" for n in range(sequence.length))]
        self.first_field = len(own)
        self.chain_words = Layout([StateField("word")])
        entries, scratch = [*map(StateField, own), *fields], Part(shape=self.chain_words, is_log=True)
        name = f"attempts:{sequence.name}:{sequence.records}"
        super().__init__(name, entries, [StateField("since", TIME)], scratch=scratch)


class Read(Struct):
    """This says where a `step.field` is: in which of an attempt's records, and where in that record's entry."""

    record: int
    offset: int
    kind: int
    is_text: int


class Test(Struct):
    """This describes a step to kernels. It applies to the attempts that have taken from `low` up to `high` records."""

    number: int
    low: int
    high: int
    """This is the first count to which the step no longer applies."""
    is_not: int
    equal: Many[Read]
    """The condition holds only if these equal values of the record at hand."""
    reads: Many[Read]
    """These are all that the condition reads of an attempt."""


class Matcher(Struct):
    """This describes a sequence to kernels, and holds what they work on within a turn."""

    cursor: Cursor
    offset: int
    entries: Layout
    chain_words: Layout
    length: int
    within: int
    waits: int
    """This says whether the last step is a NOT."""
    tests: Many[Test]
    attempt: int
    """This is the position of the attempt that is being tested."""
    link: Ints
    """This points to the word that names the node of that attempt."""
    hash: int
    takers: Log
    """These are the positions of the attempts that can take the record, each in one word."""
    match: Log
    """This has copies of the entries of the newest match."""
    tells: int
    witness: Object
    """While `tells` is set, this is told what becomes of each attempt."""


def log_of(matcher: Matcher) -> Log:
    return view(Log, matcher.cursor.record + matcher.offset)


def next_timer(matcher: Matcher) -> Ints:
    return matcher.cursor.record + matcher.offset + LOG_WIDTH


def chain_log_of(matcher: Matcher) -> Log:
    return view(Log, next_timer(matcher) + 1)


def entry_at(matcher: Matcher, position: int) -> Ints:
    return entry(log_of(matcher), matcher.entries, position)


def taken_by(matcher: Matcher, attempt: int) -> int:
    """Returns how many records the attempt has taken, or 0 if it has ended."""
    return 0 if attempt < log_of(matcher).first else int(entry_at(matcher, attempt)[TAKEN])


def record_of(matcher: Matcher, attempt: int, number: int) -> Ints:
    """Returns the entry of one of the attempt's records."""
    return entry_at(matcher, attempt + entry_at(matcher, attempt)[DISTANCES + number])


def changed(matcher: Matcher, position: int) -> Ints:
    """Returns an entry to write to, and has the next checkpoint save it again."""
    log = log_of(matcher)
    log.saved = min(log.saved, position)
    return entry_at(matcher, position)
