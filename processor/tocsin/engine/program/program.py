"""Builds chains of instructions. Nothing of a plan is compiled, so a new program is ready at once."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_origin

from tocsin.engine.program import basics
from tocsin.engine.program.steps import NEXT, OTHERWISE, Step, execute
from tocsin.engine.program.values import BARE, OBJECT, TRUTH, Register, assign_object, boxed
from tocsin.kernels import Many, Object, kernel
from tocsin.kernels.cpython import PyErr_Occurred
from tocsin.kernels.memory import as_word

_Exit = tuple[Any, int]
"""An instruction, and the place in it that is yet to be told where to go on."""


class Lazy:
    """A value that is fetched only where something reads it. `step` gets the operands, and then a register to fill."""

    def __init__(self, kind: int, step: Step, *operands: Any) -> None:
        self.kind, self.step, self.operands = kind, step, operands

    def on_fetch(self) -> None:
        """Is called whenever a step that fetches it is added to a program."""


Value = Register | Lazy


class _Argument(Register):
    """It is only ever read, so Python can hold its value. The collector can't free a cycle through a kernel's count."""

    def __init__(self, value: Any) -> None:
        super().__init__(word=0 if value is None else id(value), null=value is None, kind=OBJECT)
        self._value = value


class Chain:
    """Instructions that run in turn. It can be entered at `first`, which is 0 while it has none."""

    def __init__(self) -> None:
        self.start = (ctypes.c_int64 * 1)()
        self.exits: list[_Exit] = [(self.start, 0)]
        self.fetched: dict[Lazy, Register] = {}
        """The lazy values that are sure to have been fetched by the time that its end is reached."""

    @property
    def first(self) -> int:
        return int(self.start[0])

    def go_to(self, address: int) -> None:
        for instruction, place in self.exits:
            instruction[place] = address
        self.exits = []


class Block:
    """A stretch of a chain that can be left early. The program goes on after its end."""

    def __init__(self, program: "Program") -> None:
        self._program = program
        self.exits: list[_Exit] = []

    def leave_unless(self, test: Step, *operands: Any) -> None:
        self.exits.append((self._program.add(test, *operands), OTHERWISE))

    def leave_if(self, test: Step, *operands: Any) -> None:
        with self._program.when(test, *operands):
            self.leave()

    def leave(self) -> None:
        self.exits += self._program.chain.exits
        self._program.chain.exits = []


class Program:
    """It keeps alive all that its instructions point to, so it must outlive their use."""

    def __init__(self) -> None:
        self.chain = Chain()
        """Where instructions are being added."""
        self.length = 0
        self.true, self.false = Register.of(TRUTH, True), Register.of(TRUTH, False)
        self._kept: list[Any] = []

    def add(self, step: Step, *operands: Any) -> Any:
        """An operand for a register may be any `Value`, and one for a `Many` may be a list. Gives the instruction."""
        given = [self._operand(operand, kind) for operand, kind in zip(operands, step.kinds, strict=True)]
        words = [step.kernel.address, 0, 0, *map(as_word, given, step.kinds)]
        instruction = (ctypes.c_int64 * len(words))(*words)
        self._kept += instruction, given
        self.length += 1
        self.chain.go_to(ctypes.addressof(instruction))
        self.chain.exits = [(instruction, NEXT)]
        return instruction

    def result(self, kind: int, step: Step, *operands: Any) -> Register:
        """Adds a step whose last operand is a new register, and gives that."""
        self.add(step, *operands, register := Register.of(kind))
        return register

    def fetch(self, value: Value) -> Register:
        if isinstance(value, Register):
            return value
        if value not in self.chain.fetched:
            value.on_fetch()
            register = self.result(value.kind, value.step, *value.operands)
            self.chain.fetched = self.chain.fetched | {value: register}
        return self.chain.fetched[value]

    def stop(self) -> None:
        """Ends the program here."""
        self.chain.exits = []

    def move(self, source: Value, target: Register) -> None:
        """The two are of one kind, or else both are whole numbers of some kind."""
        self.add(basics.move, source, target)

    def call(self, function: Callable[..., Any], *arguments: Any, gives: int | None = None) -> Register:
        """Calls Python code, whose result is wanted if `gives` has its kind. An argument is a `Value` or a constant."""
        return self.result(OBJECT if gives is None else gives, basics.call_python, function, self.values(arguments))

    def tuple(self, items: Sequence[Any]) -> Lazy:
        return Lazy(OBJECT, basics.make_tuple, self.values(items))

    def subroutine(self, plan: Callable[[], Value]) -> Lazy:
        """Adds the steps for a value once, however many places will fetch it."""
        with self.writing() as chain:
            result = self.fetch(plan())
        return Lazy(result.kind, basics.run_chain, chain.first, result)

    def values(self, items: Sequence[Any]) -> list[Value]:
        return [item if isinstance(item, Value) else _Argument(item) for item in items]

    def number(self, value: int) -> Register:
        return Register.of(BARE, value)

    @contextmanager
    def block(self) -> Iterator[Block]:
        block, fetched = Block(self), self.chain.fetched
        yield block
        if block.exits:
            self.chain.exits += block.exits
            self.chain.fetched = fetched

    @contextmanager
    def when(self, test: Step, *operands: Any) -> Iterator[Block]:
        """What is added within this runs only if the test passes."""
        instruction = self.add(test, *operands)
        with self.block() as block:
            block.exits.append((instruction, OTHERWISE))
            yield block

    @contextmanager
    def if_true(self, flag: Value | None) -> Iterator[Block]:
        """None stands for a flag that is always true."""
        with self.block() if flag is None or flag is self.true else self.when(basics.is_true, flag) as block:
            yield block

    @contextmanager
    def loop(self) -> Iterator[Block]:
        """What is added within this runs again and again, until it leaves the block."""
        top = (ctypes.c_int64 * 1)()
        self.chain.exits.append((top, 0))
        with self.block() as block:
            yield block
            self.chain.go_to(top[0])

    @contextmanager
    def writing(self, chain: Chain | None = None) -> Iterator[Chain]:
        """What is added within this goes to another chain."""
        before, self.chain = self.chain, chain or Chain()
        yield self.chain
        self.chain = before

    def include(self, chain: Chain) -> None:
        """Goes on with another chain, and then with whatever is added next."""
        if chain.first:
            self.chain.go_to(chain.first)
            self.chain.exits = list(chain.exits)

    def _operand(self, operand: Any, kind: Any) -> Any:
        if get_origin(kind) is Many and not isinstance(operand, Many):
            return Many([self.fetch(item) if isinstance(item, Lazy) else item for item in operand])
        return self.fetch(operand) if isinstance(operand, Lazy) else operand


class Function:
    """A chain that Python calls with one value, and that gives one back. Only one thread may run it at a time."""

    def __init__(self, program: Program, chain: Chain, argument: Register, result: Register) -> None:
        self._kept = program, argument, result
        self._operands = chain.first, argument.address, result.address

    def __call__(self, value: Any = None) -> Any:
        return _run.raw(*self._operands, value)


@kernel
def _run(first: int, argument: Register, result: Register, value: Object) -> Object:
    assign_object(argument, value)
    execute(first)
    return 0 if PyErr_Occurred() else boxed(result.word, result.null, result.kind)
