"""A step is a kernel that a program runs for a record. An instruction is a step together with its operands.

An instruction is a few words: the step's code, the instruction that comes next, the one that comes otherwise, and then
the operands. A step that returns a truth value is a test, and goes the other way when it fails.

To write one, put `@step` on a function that follows the rules in `tocsin.kernels`, and pass it to `Program.add`. It is
compiled at its first use, or by `tocsin compile`, and perf shows it under the function's module and name.
"""

from collections.abc import Callable
from inspect import get_annotations
from typing import Any

from tocsin.kernels import Ints, Kernel, kernel
from tocsin.kernels.cpython import PyErr_Occurred
from tocsin.kernels.primitives import Kinds, call, load_like, view

NEXT, OTHERWISE, OPERANDS = 1, 2, 3


class Step:
    """A step wraps a function in a kernel that reads its operands from an instruction, and returns the next one."""

    def __init__(self, body: Callable[..., Any], may_raise: bool) -> None:
        annotations = get_annotations(body)
        make_entry = _test_entry if annotations.pop("return") is bool else _plain_entry
        self.kinds = Kinds(annotations.values())
        self.kernel = Kernel(make_entry(body, self.kinds, may_raise), f"{body.__module__}.{body.__name__}")
        self.function = body
        """Other kernels that call the step call this plain function."""


def step(body: Callable[..., Any]) -> Step:
    """Makes a step of a function. Its annotations say what each operand is."""
    return Step(body, may_raise=False)


def python_step(body: Callable[..., Any]) -> Step:
    """Makes a step of a function that calls Python code. If that raises, the program ends there."""
    return Step(body, may_raise=True)


def _plain_entry(body: Callable[..., Any], kinds: Any, may_raise: bool) -> Callable[[Ints], int]:
    def entry(instruction: Ints) -> int:
        body(*load_like(kinds, instruction + OPERANDS))
        return 0 if may_raise and PyErr_Occurred() else int(instruction[NEXT])

    return entry


def _test_entry(body: Callable[..., Any], kinds: Any, may_raise: bool) -> Callable[[Ints], int]:
    def entry(instruction: Ints) -> int:
        passes = body(*load_like(kinds, instruction + OPERANDS))
        return 0 if may_raise and PyErr_Occurred() else int(instruction[NEXT] if passes else instruction[OTHERWISE])

    return entry


@kernel
def execute(instruction: int) -> None:
    """Runs a chain from this instruction to its end."""
    while instruction:
        instruction = call(view(Ints, instruction)[0], instruction)
