"""These decorators make a plugin of a plain function. The function itself stays as it is, and can still be called."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import isfunction, signature
from typing import Any, TypeVar, overload

from tocsin.plugin._compute import Function
from tocsin.plugin._values import Type

F = TypeVar("F", bound=Callable[..., Any])

_TYPES = {float: Type.DOUBLE, int: Type.BIGINT, bool: Type.BOOLEAN, str: Type.STRING}


@overload
def batch(code: F, /) -> F: ...
@overload
def batch(*, returns: type | Type = float, nulls: bool = False) -> Callable[[F], F]: ...
def batch(code: Any = None, /, *, returns: type | Type = float, nulls: bool = False) -> Any:
    """Lets plans call a function that takes a NumPy array for each argument, and returns one value for each row.

    Each value must depend only on its own row. `returns` is their type: float, int, bool, str or a `Type`. A row with a
    NULL is left out and its result is NULL, unless `nulls` is set.
    """
    mark = partial(_marked, returns=returns, takes_null=nulls, takes_batch=True)
    return mark if code is None else mark(code)


@overload
def stateful(code: F, /) -> F: ...
@overload
def stateful(*, returns: type | Type = float, nulls: bool = False, version: int = 1) -> Callable[[F], F]: ...
def stateful(code: Any = None, /, *, returns: type | Type = float, nulls: bool = False, version: int = 1) -> Any:
    """Lets plans call a function that takes its key's state, which is a dict for it to change, and then one record's
    values.

    The state is empty at first, and again whenever `version` changes. `returns` and `nulls` are as for `batch`.
    """
    if type(version) is not int:
        raise TypeError(f"version is a whole number, and not {version!r}")
    mark = partial(_marked, returns=returns, takes_null=nulls, takes_collections=True, state_version=version)
    return mark if code is None else mark(code)


def _marked(code: F, returns: type | Type, **traits: Any) -> F:
    """Puts the `Function` for the code where the registry looks for it."""
    if not isfunction(code) or not code.__name__.isidentifier():
        raise TypeError("this decorates a function that is written with def, and its options need their names")
    if (result := returns if isinstance(returns, Type) else _TYPES.get(returns)) is None:
        raise TypeError(f"returns is float, int, bool, str or a Type, and not {returns!r}")
    state = ["state"] if "state_version" in traits else []

    def bind(types: Sequence[Type]) -> tuple[Type, Callable[..., Any]]:
        signature(code).bind(*state, *types)  # This raises TypeError for too many arguments, or too few.
        return result, code

    vars(code)["tocsin_plugin"] = Function(code.__name__, bind, **traits)
    return code
