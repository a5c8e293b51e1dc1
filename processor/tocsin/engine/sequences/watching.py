"""This module lets `explain` follow a key's attempts."""

from collections.abc import Callable

from tocsin.engine.program.program import Program, Value
from tocsin.engine.program.values import TRUTH, Register
from tocsin.engine.sequences.attempts import Matcher

Witness = Callable[[int, int, int, int], None]
"""This gets an attempt's number, its first record's time, how many records it has taken, and what has become of it."""


class Watched:
    """This is the hook of one sequence in one task. It costs a turn one test until something watches."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher, self._is_watched = matcher, Register.of(TRUTH, False)

    def watch(self, witness_for: Callable[[int, int], Witness | None]) -> None:
        """`witness_for` is called with each turn's slot and time, and returns the turn's witness, if any."""
        self._witness_for, self._is_watched.word = witness_for, True

    def add_steps(self, program: Program, slot: Value, time: Value) -> None:
        with program.if_true(self._is_watched):
            program.call(self._begin_turn, slot, time)

    def _begin_turn(self, slot: int, time: int) -> None:
        self._matcher.witness = witness = self._witness_for(slot, time)
        self._matcher.tells = witness is not None
