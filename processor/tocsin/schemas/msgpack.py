"""This module packs state as MessagePack, with extensions for decimals, fractions and numbers past 64 bits."""

from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from tocsin.plugin import WHOLE_MAX, WHOLE_MIN

_DECIMAL, _FRACTION, _LONG = 1, 2, 3


def _pack_decimal(value: Decimal) -> Ext:
    return Ext(_DECIMAL, str(value).encode())


def _pack_fraction(value: Any) -> Ext:
    if not isinstance(value, Fraction):
        raise TypeError(f"a {type(value).__name__} can't be kept as state")
    # In hexadecimal, since Python limits the length of a number's decimal text.
    return Ext(_FRACTION, b"%x/%x" % value.as_integer_ratio())


def _without_long_numbers(value: Any) -> Any:
    """Returns a copy with an extension for each number past 64 bits.

    A group's running sum may pass that, and return.
    """
    if isinstance(value, dict):
        return {name: _without_long_numbers(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_long_numbers, value))
    return Ext(_LONG, b"%x" % value) if isinstance(value, int) and not WHOLE_MIN <= value <= WHOLE_MAX else value


def _unpack_exact(code: int, data: memoryview) -> Decimal | Fraction | int:
    text = str(data, "ascii")
    if code == _DECIMAL:
        return Decimal(text)
    if code == _LONG:
        return int(text, 16)
    numerator, denominator = text.split("/")
    return Fraction(int(numerator, 16), int(denominator, 16))


def unpacker(shape: Any) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(shape, ext_hook=_unpack_exact).decode


# These keep a Decimal or a Fraction exactly as it was. A tuple comes back as a list.
pack = msgspec.msgpack.Encoder(decimal_format=_pack_decimal, enc_hook=_pack_fraction).encode
unpack = unpacker(Any)


def pack_any(body: Any) -> bytes:
    """Packs a value that may hold numbers past 64 bits, which `pack` refuses."""
    try:
        return pack(body)
    except OverflowError:
        return pack(_without_long_numbers(body))
