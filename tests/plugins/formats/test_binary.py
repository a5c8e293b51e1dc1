"""The bytes here are those that the serializers of Kafka's Java client write."""

import uuid

import pytest

from tests.support.messages import decode, decoder
from tocsin.common.errors import UsageError
from tocsin.language.errors import PlanError
from tocsin.plugin import Field, Type
from tocsin.runner.rescaling.key_encodings import find_encoding
from tocsin_plugins.formats.binary import Binary

ID = "123e4567-e89b-42d3-a456-426614174000"
WRITTEN = [
    ("INTEGER", 7, "00000007"),
    ("INTEGER", -2, "fffffffe"),
    ("INTEGER", 825373492, b"1234".hex()),
    ("BIGINT", 128, "0000000000000080"),
    ("BIGINT", -(2**63), "8000000000000000"),
    ("BIGINT", 8863084066665136133, "7b00000000000005"),
    ("STRING", ID, ID.encode().hex()),
]


def keys_of(type, keys, clauses="KEY FORMAT BINARY"):
    rows, refused = decode(decoder(f"k {type} KEY", clauses), [{}] * len(keys), keys)
    return [key for (key,) in rows], refused


@pytest.mark.parametrize(("type", "value", "data"), WRITTEN)
def test_keys_are_read_and_written(type, value, data):
    assert Binary().encoder([Field("k", Type(type))])([value]).hex() == data
    assert keys_of(type, [bytes.fromhex(data)] * 2) == ([value] * 2, {})


def test_other_spellings_and_bad_keys():
    keys = [uuid.UUID(ID).bytes, ID.upper().encode(), b"\0\0\0\7", b"0123456789abcdef", b"\0\1\2", b"", None]
    found, refused = keys_of("STRING", keys)
    assert found == [ID, ID, "7"]
    words = ["it is text", "it has 3 bytes", "it has 0 bytes", "there is none"]
    assert all(word in refused[n] for n, word in enumerate(words, 3))
    found, refused = keys_of("BIGINT", [(5).to_bytes(8), uuid.UUID(ID).bytes])
    assert (found, list(refused)) == ([5], [1])


@pytest.mark.parametrize("type", ["STRING", "BIGINT"])
def test_a_binary_key_is_never_taken_for_text(type):
    keys = [n.to_bytes(size, signed=True) for size in (4, 8) for n in (0, 7, 49, 128, -1, 0x313233, 2**24 + 200)]
    for key in [*keys, uuid.UUID(ID).bytes]:
        found, refused = keys_of(type, [key], "")
        assert not found and refused[0].endswith("it may need KEY FORMAT BINARY")
    assert "BINARY" not in keys_of("BIGINT", [b"pump"], "")[1][0]


def test_what_it_can_not_hold_is_refused():
    with pytest.raises(PlanError, match="for keys only"):
        decoder("v DOUBLE", "FORMAT BINARY")
    with pytest.raises(ValueError, match="must be one field"):
        Binary().encoder([Field("a", Type.BIGINT), Field("b", Type.BIGINT)])
    with pytest.raises(ValueError, match="doesn't fit 4 bytes"):
        Binary().encoder([Field("a", Type.INTEGER)])([2**31])
    with pytest.raises(ValueError, match="is not a UUID"):
        Binary().encoder([Field("a", Type.STRING)])(["pump"])


@pytest.mark.parametrize(
    ("keys", "write"),
    [
        ([1, 2, -300], lambda key: key.to_bytes(4, signed=True)),
        ([1, 2, 2**40], lambda key: key.to_bytes(8)),
        (["1", "2", "300"], lambda key: int(key).to_bytes(8)),
        ([str(uuid.UUID(int=n)) for n in range(3)], lambda key: uuid.UUID(key).bytes),
        (["a", "b", "c"], lambda key: b'\0\0\0\0\7"%s"' % key.encode()),
        (["a", "b", "c"], lambda key: b"\2" + key.encode()),  # This is Avro whose schema's id is in a header.
    ],
)
def test_rescaling_can_spell_a_key_that_it_has_not_seen(keys, write):
    spell = find_encoding(decoder("k STRING KEY").source, [(key, write(key)) for key in keys[:2]])
    assert spell(keys[2]) == write(keys[2])


def test_a_key_of_several_fields_is_refused_before_any_message():
    with pytest.raises(UsageError, match="can't read the keys of t as BINARY: the key must be one field"):
        decoder("a BIGINT KEY, b BIGINT KEY", "KEY FORMAT BINARY")
