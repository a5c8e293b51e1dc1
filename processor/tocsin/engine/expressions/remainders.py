"""These steps compute `a % b`. As in SQL, the result has the sign of `a`."""

from tocsin.engine.expressions.arithmetic import _float, _whole
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import Register, float_in
from tocsin.kernels import Ints


@step
def of_wholes(a: Register, b: Register, no_results: Ints, result: Register) -> None:
    value = 0 if b.word == 0 or b.word == -1 else a.word % b.word  # The processor traps on the least number % -1.
    if value != 0 and (a.word < 0) != (b.word < 0):
        value -= b.word
    _whole(a, b, value, b.word == 0, no_results, result)


@step
def of_floats(a: Register, b: Register, no_results: Ints, result: Register) -> None:
    size = abs(float_in(a)) % abs(float_in(b))
    _float(a, b, 0.0 - size if float_in(a) < 0 else size, no_results, result)
