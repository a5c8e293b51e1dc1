"""Writing Protobuf, against what Google's library reads."""

from decimal import Decimal as D

import pytest

from tests.support.protobuf import EVERYTHING, message_class
from tocsin.plugin import Field, Path, Type
from tocsin_plugins.formats.protobuf.writing import schema_for, writer

Order = message_class(EVERYTHING, "shop.Order")
NOON = 1740830400_000001


def written(type, values):
    """Writes one record, which is given as each path's type and value."""
    fields = [Field(path, Type(kind), path=Path.parse(path)) for path, (kind, _) in values.items()]
    return type.FromString(writer(type.DESCRIPTOR, fields, b"")([value for _, value in values.values()]))


def test_a_record_goes_into_the_users_schema():
    record = {
        "orderId": ("BIGINT", 7),
        "ts": ("TIMESTAMP", -1),
        "i64": ("TIMESTAMP", NOON),
        "u32": ("DOUBLE", 3.0),
        "total": ("RATIONAL", (1, 4)),
        "ratio": ("DECIMAL", D("0.5")),
        "raw": ("STRING", "é"),
        "state": ("STRING", "PAID"),
        "rating": ("BIGINT", None),
        "first.next.sku": ("STRING", "s"),
        "sizes": ("BIGINT[]", [1, -2]),
        "labels": ("MAP", {"a": "b", "c": None}),
        "card": ("STRING", None),
        "voucher": ("BIGINT", 0),
        "tip": ("BIGINT", 0),
        "wait": ("DOUBLE", -1.5),
        "due": ("TIMESTAMP", NOON),
        "amount": ("DECIMAL", D("-12.34")),
        "not_in_the_schema": ("STRING", "x"),
    }
    assert written(Order, record) == Order(
        order_id="7",
        ts={"seconds": -1, "nanos": 999_999_000},
        i64=1740830400_000,
        u32=3,
        total=0.25,
        ratio=0.5,
        raw="é".encode(),
        state=1,
        first={"next": {"sku": "s"}},
        sizes=[1, -2],
        labels={"a": "b"},
        voucher=0,
        tip={},
        due={"year": 2025, "month": 3, "day": 1},
        wait={"seconds": -1, "nanos": -500_000_000},
        amount={"value": b"\xfb\x2e", "precision": 4, "scale": 2},
    )


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"i32": ("BIGINT", 2**31)}, "out of range"),
        ({"i32": ("DOUBLE", 1.5)}, "not a whole number"),
        ({"ratio": ("DOUBLE", 1e39)}, "too large for a float"),
        ({"state": ("STRING", "GONE")}, "GONE"),
        ({"total": ("DOUBLE", None)}, "total is NULL, which would be read as 0"),
        ({"sizes": ("BIGINT[]", [None])}, "an item of sizes is NULL"),
        ({"card": ("STRING", "c"), "swap.sku": ("STRING", "s")}, "of one oneof"),
        ({"gift": ("STRING", "yes")}, "gift is a STRING, which shop.Order.gift can't hold"),
        ({"sizes": ("BIGINT", 1)}, "can't hold"),
        ({"lines[0].sku": ("STRING", "s")}, "can't be written at its PATH"),
        ({"nope": ("STRING", "s")}, "none of the stream's fields"),
    ],
)
def test_what_does_not_fit_is_refused(record, words):
    with pytest.raises(ValueError, match=words):
        written(Order, record)


def test_a_wide_output_has_a_number_for_each_field():
    names = [f"{kind}_{n}" for kind in ("temp", "pressure", "flow", "level") for n in range(250)]
    Value = message_class(schema_for([Field(name, Type.DOUBLE) for name in names], "Value"), "tocsin.Value")
    assert [field.name for field in Value.DESCRIPTOR.fields] == names


def test_an_outputs_fields_can_come_go_and_move():
    a, b, c = Field("a", Type.DOUBLE), Field("b", Type.DOUBLE), Field("c", Type.TIMESTAMP_LIST)
    Old, New = (message_class(schema_for(fields, "Value"), "tocsin.Value") for fields in ([a, b], [c, b]))
    old = Old.FromString(writer(New.DESCRIPTOR, [c, b], b"")([[NOON], 2.5]))
    assert (old.HasField("a"), old.b) == (False, 2.5)
