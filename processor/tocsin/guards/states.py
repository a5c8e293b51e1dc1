"""This module guards a stateful function, and packs its state.

A key's state is held packed, and each call gets a dict of its own. So a call that fails leaves no trace, a copy of the
state is free, and a restore changes nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tocsin.guards.failures import report
from tocsin.guards.guard import Guard, WrongValue, model_result
from tocsin.plugin import Type
from tocsin.schemas.function_states import pack_state, unpack_state

MOST_STATE_BYTES = 256 * 1024
_COLLECTIONS = frozenset({list, dict})


@dataclass(frozen=True, slots=True)
class StatefulCode:
    """This is the code of a stateful function for some types of arguments."""

    code: Callable[..., Any]
    type: Type
    version: int
    guard: Guard

    def __call__(self, packed: bytes | None, values: tuple[Any, ...] | None) -> tuple[bytes | None, Any]:
        """Returns the key's next state and the result. With no values, or on a failure, the state stays as it is."""
        if values is None:
            return packed, None
        try:
            version, state = unpack_state(packed) if packed else (None, {})
            state = state if version == self.version else {}
            own = [value.copy() if type(value) in _COLLECTIONS else value for value in values]  # It may change them.
            result = model_result(self.code(state, *own), self.type)
            if len(changed := pack_state(self.version, state)) > MOST_STATE_BYTES:
                raise WrongValue(len(changed), f"a state of at most {MOST_STATE_BYTES:,} bytes")
        except BaseException as error:
            report(self.guard.failure(error))
            return packed, None
        return changed, result
