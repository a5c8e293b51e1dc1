"""This module builds programs, which are chains of instructions. No plan is compiled, so a program is ready at once.

A `Program`'s methods run while a stage is planned, and only add instructions. Those run later, once for each record. So
Python's own `if` decides by the plan, and `when` or `if_true` decides by the record:

    seen = program.result(BARE, _count, cursor, column.offset)  # A step that fills a new register.
    with program.when(basics.is_null, value):  # The body is skipped for a record whose value isn't NULL.
        program.call(missing.append, seen)  # Python code gets the registers' values.

A value is a `Register`, or a `Lazy` one, which is computed only where a step reads it. `call` is the easy way to do
anything, but it enters Python for each record. For speed, write a step (`steps.py`): `_count` in `operators/selects.py`
is one of two lines.
"""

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
"""An exit is an instruction, and the place in it that is yet to be told where to go on."""


class Lazy:
    """A lazy value is fetched only where something reads it. `step` gets the operands, and then a register to fill."""

    def __init__(self, kind: int, step: Step, *operands: Any) -> None:
        self.kind, self.step, self.operands = kind, step, operands

    def on_fetch(self) -> None:
        """Does nothing unless overridden. `Program.fetch` calls it whenever it adds the step for this value."""


Value = Register | Lazy


class _Argument(Register):
    """This register holds a constant for a call of Python code.

    It is only ever read, so Python can own the value. The collector couldn't free a cycle through a kernel's reference.
    """

    def __init__(self, value: Any) -> None:
        super().__init__(word=0 if value is None else id(value), null=value is None, kind=OBJECT)
        self._value = value


class Chain:
    """A chain is a series of instructions. It can be entered at `first`, which is 0 while it has none."""

    def __init__(self) -> None:
        self.start = (ctypes.c_int64 * 1)()
        self.exits: list[_Exit] = [(self.start, 0)]
        self.fetched: dict[Lazy, Register] = {}
        """These are the lazy values that are sure to have been fetched by the time that its end is reached."""

    @property
    def first(self) -> int:
        return int(self.start[0])

    def go_to(self, address: int) -> None:
        """Makes every open exit of the chain jump to this instruction."""
        for instruction, place in self.exits:
            instruction[place] = address
        self.exits = []


class Block:
    """A block is a stretch of a chain that can be left early. The program goes on after its end."""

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
    """A program builds chains, and keeps alive all that their instructions point to. So it must outlive their use."""

    def __init__(self) -> None:
        self.chain = Chain()
        """This is the chain to which instructions are being added."""
        self.length = 0
        self.true, self.false = Register.of(TRUTH, True), Register.of(TRUTH, False)
        self._kept: list[Any] = []

    def add(self, step: Step, *operands: Any) -> Any:
        """Adds a step, and returns its instruction. Any `Value` will do for a register, and a list for a `Many`."""
        given = [self._operand(operand, kind) for operand, kind in zip(operands, step.kinds, strict=True)]
        words = [step.kernel.address, 0, 0, *map(as_word, given, step.kinds)]
        instruction = (ctypes.c_int64 * len(words))(*words)
        self._kept += instruction, given
        self.length += 1
        self.chain.go_to(ctypes.addressof(instruction))
        self.chain.exits = [(instruction, NEXT)]
        return instruction

    def result(self, kind: int, step: Step, *operands: Any) -> Register:
        """Adds a step whose last operand is a new register, and returns that register."""
        register = Register.of(kind)
        self.add(step, *operands, register)
        return register

    def fetch(self, value: Value) -> Register:
        """Returns a register with the value, and adds the step that fills it unless that is sure to have run."""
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
        """Adds a step that copies a value. The two must be of one kind, or else both whole numbers of some kind."""
        self.add(basics.move, source, target)

    def call(self, function: Callable[..., Any], *arguments: Any, gives: int | None = None) -> Register:
        """Adds a call of Python code. Each argument is a `Value` or a constant, and `gives` is the result's kind."""
        return self.result(OBJECT if gives is None else gives, basics.call_python, function, self.values(arguments))

    def tuple(self, items: Sequence[Any]) -> Lazy:
        return Lazy(OBJECT, basics.make_tuple, self.values(items))

    def subroutine(self, plan: Callable[[], Value]) -> Lazy:
        """Adds the steps for a value once, however many places will fetch it."""
        with self.writing() as chain:
            result = self.fetch(plan())
        return Lazy(result.kind, basics.run_chain, chain.first, result)

    def values(self, items: Sequence[Any]) -> list[Value]:
        """Returns the items as values, with a register for each one that is a constant."""
        return [item if isinstance(item, Value) else _Argument(item) for item in items]

    def number(self, value: int) -> Register:
        return Register.of(BARE, value)

    @contextmanager
    def block(self) -> Iterator[Block]:
        """Opens a block, which the steps that are added within it can leave early."""
        block, fetched = Block(self), self.chain.fetched
        yield block
        if block.exits:
            self.chain.exits += block.exits
            self.chain.fetched = fetched

    @contextmanager
    def when(self, test: Step, *operands: Any) -> Iterator[Block]:
        """Runs the steps that are added within it only if the test passes."""
        instruction = self.add(test, *operands)
        with self.block() as block:
            block.exits.append((instruction, OTHERWISE))
            yield block

    @contextmanager
    def if_true(self, flag: Value | None) -> Iterator[Block]:
        """Runs the steps that are added within it only if the flag is true. None stands for one that always is."""
        with self.block() if flag is None or flag is self.true else self.when(basics.is_true, flag) as block:
            yield block

    @contextmanager
    def loop(self) -> Iterator[Block]:
        """Repeats the steps that are added within it, until one of them leaves the block."""
        top = (ctypes.c_int64 * 1)()
        self.chain.exits.append((top, 0))
        with self.block() as block:
            yield block
            self.chain.go_to(top[0])

    @contextmanager
    def writing(self, chain: Chain | None = None) -> Iterator[Chain]:
        """Sends the steps that are added within it to another chain, which is a new one by default."""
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
    """A function is a chain that Python calls with one value for one result. Only one thread may run it at a time."""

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
