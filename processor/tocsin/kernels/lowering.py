"""This module teaches Numba the kinds in `memory` and the functions in `primitives`, whose docstrings apply here."""

import operator
from collections.abc import Callable
from typing import Any, get_args, get_origin

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, models, overload, register_model

from tocsin.kernels.memory import Bytes, Floats, Ints, Many, Struct
from tocsin.kernels.primitives import CInt

_WORD = ir.IntType(64)
_WORDS = _WORD.as_pointer()
_PLAIN = {
    None: types.void,
    float: types.float64,
    CInt: types.int32,
    Ints: types.CPointer(types.int64),
    Floats: types.CPointer(types.float64),
    Bytes: types.CPointer(types.uint8),
}


class _Pointer(types.Type):  # type: ignore[misc]
    def __init__(self, kind: Any) -> None:
        self.kind = kind
        super().__init__(f"{type(self).__name__}.{kind.__module__}.{kind.__name__}")


class _StructType(_Pointer):
    """This is Numba's type for a `Struct`. Its `kind` is the struct's class."""


class _ManyType(_Pointer):
    """This is Numba's type for a `Many`. Its `kind` is that of the items."""


@register_model(_StructType)
@register_model(_ManyType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, type: Any) -> None:
        super().__init__(manager, type, _WORDS)


def numba_type(kind: Any) -> Any:
    """Returns Numba's type for an annotation. One with none of its own, such as `Object` or `bool`, is an int64."""
    if get_origin(kind) is Many:
        return _ManyType(get_args(kind)[0])
    return _StructType(kind) if isinstance(kind, type) and issubclass(kind, Struct) else _PLAIN.get(kind, types.int64)


def _to_word(context: Any, builder: Any, value: Any, type: Any) -> Any:
    if isinstance(value.type, ir.PointerType):
        return builder.ptrtoint(value, _WORD)
    if isinstance(type, types.Float):
        return builder.bitcast(value, _WORD)
    return context.cast(builder, value, type, types.int64)


def _from_word(context: Any, builder: Any, word: Any, type: Any) -> Any:
    wanted = context.get_value_type(type)
    return builder.inttoptr(word, wanted) if isinstance(wanted, ir.PointerType) else builder.bitcast(word, wanted)


def _word_at(builder: Any, words: Any, place: Any) -> Any:
    return builder.gep(builder.bitcast(words, _WORDS), [_WORD(place) if isinstance(place, int) else place])


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> Any:
        return numba_type(struct.kind.layout[name]) if name in struct.kind.layout else None


@lower_getattr_generic(_StructType)
def _get_field(context: Any, builder: Any, struct: _StructType, value: Any, name: str) -> Any:
    word = builder.load(_word_at(builder, value, list(struct.kind.layout).index(name)))
    return _from_word(context, builder, word, numba_type(struct.kind.layout[name]))


@lower_setattr_generic(_StructType)
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    layout = signature.args[0].kind.layout
    value = context.cast(builder, arguments[1], signature.args[1], wanted := numba_type(layout[name]))
    builder.store(_to_word(context, builder, value, wanted), _word_at(builder, arguments[0], list(layout).index(name)))


@intrinsic
def view(_: Any, kind: Any, word: Any) -> Any:
    wanted = types.float64 if isinstance(kind, types.Function) else kind.instance_type

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _from_word(context, builder, _to_word(context, builder, arguments[1], word), wanted)

    return wanted(kind, word), emit


@intrinsic
def word_of(_: Any, value: Any) -> Any:
    return types.int64(value), lambda context, builder, _, arguments: _to_word(context, builder, arguments[0], value)


@overload(operator.add)
def _moved_pointer(pointer, count):  # type: ignore[no-untyped-def]  # Numba compares the annotations.
    if isinstance(pointer, types.CPointer) and isinstance(count, types.Integer):
        return lambda pointer, count: _moved(pointer, count)
    return None


@intrinsic
def _moved(_: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, types.int64), lambda _, builder, __, arguments: builder.gep(arguments[0], arguments[1:])


@overload(len)
def _length(many):  # type: ignore[no-untyped-def]
    words = _PLAIN[Ints]
    return (lambda many: view(words, many)[0]) if isinstance(many, _ManyType) else None


@overload(operator.getitem)
def _item(many, place):  # type: ignore[no-untyped-def]
    if not isinstance(many, _ManyType):
        return None
    words, kind = _PLAIN[Ints], numba_type(many.kind)
    return lambda many, place: view(kind, view(words, many)[place + 1])


@intrinsic
def call(_: Any, function: Any, *arguments: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        words = [_to_word(context, builder, builder.extract_value(values[1], n), t) for n, t in enumerate(arguments)]
        target = builder.inttoptr(values[0], ir.FunctionType(_WORD, [_WORD] * len(words)).as_pointer())
        return builder.call(target, words)

    return types.int64(types.int64, types.StarArgTuple.from_types(arguments)), emit


def external(name: str, kinds: dict[str, Any]) -> Any:
    """Makes the intrinsic that calls a C function. Any pointer or whole number may be passed for a word."""
    result = numba_type(kinds.pop("return"))
    is_float = [kind is float for kind in kinds.values()]

    def declare(_: Any, *arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, packed[0]), arguments, is_float, strict=True)
            values = [value if plain else _to_word(context, builder, value, type) for value, type, plain in given]
            returns = ir.VoidType() if result is types.void else context.get_value_type(result)
            shape = ir.FunctionType(returns, [value.type for value in values])
            value = builder.call(cgutils.get_or_insert_function(builder.module, shape, name), values)
            return context.get_dummy_value() if result is types.void else value

        return result(types.StarArgTuple.from_types(arguments)), emit

    return intrinsic(declare)


@intrinsic
def load_like(_: Any, example: Any, words: Any) -> Any:
    shape = example.instance_type if isinstance(example, types.TypeRef) else types.unliteral(example)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        parts = list(shape) if isinstance(shape, types.BaseTuple) else [shape]
        read = [builder.load(_word_at(builder, arguments[1], n)) for n in range(len(parts))]
        values = [_from_word(context, builder, word, type) for word, type in zip(read, parts, strict=True)]
        return context.make_tuple(builder, shape, values) if isinstance(shape, types.BaseTuple) else values[0]

    return shape(example, words), emit


@intrinsic
def store_all(_: Any, words: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        is_tuple = isinstance(value, types.BaseTuple)
        parts = cgutils.unpack_tuple(builder, arguments[1]) if is_tuple else [arguments[1]]
        for n, (part, type) in enumerate(zip(parts, value if is_tuple else [value], strict=True)):
            builder.store(_to_word(context, builder, part, type), _word_at(builder, arguments[0], n))
        return context.get_dummy_value()

    return types.void(words, value), emit


@intrinsic
def none(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        name = "_Py_NoneStruct"
        found = builder.module.globals.get(name) or ir.GlobalVariable(builder.module, ir.IntType(8), name)
        return builder.ptrtoint(found, _WORD)

    return types.int64(), emit


def _checked(instruction: str) -> Any:
    result = types.Tuple([types.int64, types.boolean])

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pair = getattr(builder, instruction)(*arguments)
        return context.make_tuple(builder, result, [builder.extract_value(pair, n) for n in (0, 1)])

    return intrinsic(lambda _, a, b: (result(types.int64, types.int64), emit))


def _statement(emit: Callable[..., Any]) -> Any:
    """Makes a primitive that has no result. `emit` gets the builder, and each argument as a word."""

    def declare(_: Any, *arguments: Any) -> Any:
        def lower(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, packed[0]), arguments, strict=True)
            emit(builder, *(_to_word(context, builder, value, type) for value, type in given))
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(arguments)), lower

    return intrinsic(declare)


def _prefetch(builder: Any, address: Any) -> None:
    flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # For reading, into the nearest cache, as data.
    shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(flag.type for flag in flags)])
    function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
    builder.call(function, [_bytes(builder, address), *flags])


def _bytes(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, cgutils.voidptr_t)


INTRINSICS = {
    "external": external,
    "none": none,
    "view": view,
    "word_of": word_of,
    "call": call,
    "load_like": load_like,
    "store_all": store_all,
    "checked_add": _checked("sadd_with_overflow"),
    "checked_subtract": _checked("ssub_with_overflow"),
    "checked_multiply": _checked("smul_with_overflow"),
    "prefetch": _statement(_prefetch),
    "copy_bytes": _statement(lambda b, to, of, size: cgutils.raw_memmove(b, _bytes(b, to), _bytes(b, of), size, 1)),
    "clear_bytes": _statement(lambda b, to, size: cgutils.memset(b, _bytes(b, to), size, 0)),
}
