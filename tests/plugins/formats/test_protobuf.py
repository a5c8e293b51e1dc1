"""Reading Protobuf, against what Google's library and Confluent's serializer write."""

from decimal import Decimal as D
from random import Random

import pytest
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from tests.support.messages import decode, decoder
from tests.support.protobuf import EVERYTHING, framed, full_order, message_class, serialized
from tests.support.registry import BY_TOPIC, IN_HEADER, Registry
from tocsin.columns import Blobs
from tocsin.common.errors import UsageError
from tocsin.plugin import DocumentReader, Field, Type, Use
from tocsin_plugins.formats.protobuf import Protobuf, wire
from tocsin_plugins.formats.protobuf.columns import ColumnReader
from tocsin_plugins.formats.protobuf.documents import Asked, MessageReader

Order = message_class(EVERYTHING, "shop.Order")
NOON, APRIL = 1740830400_000000, 1743465600_000000


@pytest.fixture(scope="module")
def registry():
    with Registry() as registry:
        yield registry


def registered(registry, schema, **references):
    """Adds a schema as it is, and returns its id."""
    named = []
    for name, text in references.items():
        subject = f"{len(registry.schemas)}-{len(named)}"
        registry.subjects[subject] = [registry.schemas[registered(registry, text) - 1]]
        named.append({"name": name, "subject": subject, "version": 1})
    registry.schemas.append({"schema": schema, "schemaType": "PROTOBUF", "references": named})
    return len(registry.schemas)


def reader(registry, fields, clauses=""):
    return decoder(fields, f"FORMAT PROTOBUF {clauses}", {"url": registry.url})


def bare(folder, text, fields, clauses=""):
    (folder / "s.proto").write_text(text)
    return decoder(fields, f"FORMAT PROTOBUF SCHEMA '{folder}/s.proto' {clauses}")


# Each is a field, its value in the full order, and its value in an empty one.
SINGLE = [
    ("order_id STRING", "o-1", ""),
    ("orderId STRING", "o-1", ""),
    ("other STRING", "r", ""),
    ("ts TIMESTAMP", NOON + 123456, None),
    ("i32 BIGINT", -(2**31), 0),
    ("i64 BIGINT", -(2**63), 0),
    ("u32 BIGINT", 2**32 - 1, 0),
    ("u64 BIGINT", 2**63 - 1, 0),
    ("s32 BIGINT", -5, 0),
    ("s64 BIGINT", -(2**62), 0),
    ("f32 BIGINT", 2**32 - 1, 0),
    ("f64 DOUBLE", 7.0, 0.0),
    ("sf32 BIGINT", -8, 0),
    ("sf64 STRING", "-9", "0"),
    ("ratio DOUBLE", 0.99, 0.0),
    ("total DECIMAL", D("0.1"), D("0")),
    ("gift BOOLEAN", True, False),
    ("raw STRING", "text", ""),
    ("state STRING", "LOST", "NEW"),
    ("rating BIGINT", 0, None),
    ("price DOUBLE PATH 'first.unitPrice'", 0.99, None),
    ("inner STRING PATH 'first.next.sku'", "tape", None),
    ("free DOUBLE PATH 'first.next.unit_price'", 0.0, None),
    ("card STRING", None, None),
    ("voucher BIGINT", 0, None),
    ("swapped STRING PATH 'swap.sku'", None, None),
    ("tip DOUBLE", 0.0, None),
    ("unknown STRING", None, None),
]
OTHERS = [
    ("payment STRING", "voucher", None),
    ("last DOUBLE PATH 'lines[-1].unit_price'", 2.5, None),
    ("found STRING PATH 'lines[unitPrice=0.99].parts[0].sku'", "lid", None),
    ("sizes BIGINT[]", [1, -2], []),
    ("labels MAP", {"team": "db"}, {}),
    ("team STRING PATH 'labels.team'", "db", None),
    ("seventh STRING PATH 'byNumber.7.sku'", "böx", None),
    ("wait DOUBLE", -1.5, None),
    ("five STRING PATH 'extra.a.b[0]'", "5", None),
    ("nothing STRING PATH 'extra.a.b[1]'", None, None),
    ("due TIMESTAMP", APRIL, None),
    ("amount DECIMAL", D("-12.34"), None),
]


@pytest.mark.parametrize(("cases", "spelt"), [(SINGLE, str), (SINGLE + OTHERS, serialized)], ids=["fast", "general"])
def test_every_type_when_present_and_when_absent(registry, cases, spelt):
    id = registered(registry, spelt(EVERYTHING))
    fields, full, empty = zip(*cases, strict=True)
    payloads = [framed(id, full_order()), framed(id, Order())]
    assert decode(reader(registry, ", ".join(fields)), payloads) == ([full, empty], {})


def test_values_at_the_edges(registry):
    id = registered(registry, serialized(EVERYTHING))
    payloads = [framed(id, Order(u64=2**64 - 1, state=9, ts={"seconds": 2**50}, raw=b"\xff", due={"month": 2}))]
    fields = "u64 DECIMAL, small BIGINT PATH 'u64', state STRING, ts TIMESTAMP, raw STRING"
    assert decode(reader(registry, fields), payloads) == ([(2**64 - 1, None, "9", None, None)], {})
    assert decode(reader(registry, "state BIGINT, due TIMESTAMP"), payloads) == ([(9, None)], {})
    assert decode(reader(registry, "state BIGINT"), [framed(id, Order(state="PAID"))]) == ([(1,)], {})
    # Of a oneof the last counts, and a message that comes twice is merged.
    twice = framed(id, Order(card="c", first={"sku": "s"})) + Order(voucher=3, first={}).SerializeToString()
    fields = "card STRING, voucher BIGINT, sku STRING PATH 'first.sku'"
    assert decode(reader(registry, fields), [twice]) == ([(None, 3, "s")], {})
    read = reader(registry, "orderId STRING, unitPrice DOUBLE", "EXPLODE 'lines'")
    assert decode(read, [framed(id, full_order()), framed(id, Order())]) == ([("o-1", 0.99), ("o-1", 2.5)], {})


def test_a_map_has_the_same_entries_whichever_names_other_fields_use(tmp_path):
    text = """syntax = "proto3"; message Resource { repeated Pair attributes = 1; Pair first = 2; }
    message Pair { string key = 1; Any value = 2; } message Any { oneof value { string string_value = 1; } }"""
    pair = {"key": "host", "value": {"string_value": "db"}}
    payload = message_class(text, "Resource")(attributes=[pair], first=pair).SerializeToString()
    fields = "host STRING PATH 'attributes[key=host].value.stringValue', attributes MAP, first MAP"
    first = {"key": "host", "value": '{"string_value":"db"}'}
    assert decode(bare(tmp_path, text, fields), [payload]) == ([("db", {"host": "db"}, first)], {})


def test_proto2_has_defaults_groups_and_closed_enums(tmp_path):
    text = """syntax = "proto2"; enum E { A = 1; B = 2; }
    message M { optional int32 n = 1; optional float x = 2 [default = 0.1]; optional E e = 3;
        optional group G = 4 { optional string s = 5; } }"""
    M = message_class(text, "M")
    read = bare(tmp_path, text, "n BIGINT, x DOUBLE, e STRING, s STRING PATH 'g.s'")
    payloads = [b"", M(n=0, x=0, e="B").SerializeToString(), M(g={"s": "in"}).SerializeToString(), b"\x18\x07"]
    empty = None, 0.1, None, None
    assert decode(read, payloads) == ([empty, (0, 0.0, "B", None), (None, 0.1, None, "in"), empty], {})


def test_confluents_serializer_with_references_indexes_and_keys(registry):
    common = 'syntax = "proto3"; package lib; message Money { int64 cents = 1; }'
    text = """syntax = "proto3"; package p; import "common.proto"; import "google/protobuf/wrappers.proto";
    message Key { string user_id = 1; }
    message Paid { map<string, string> tags = 1; lib.Money sum = 2; message Back { lib.Money sum = 9; } }"""

    def serialize(name, part="value", **values):
        type = message_class(text, name, common=common)
        write = ProtobufSerializer(type, registry.client, BY_TOPIC)
        return write(type(**values), SerializationContext("t", part))

    values = [serialize(name, sum={"cents": n}) for n, name in enumerate(["p.Paid", "p.Paid.Back", "p.Paid"])]
    keys = [serialize("p.Key", "key", user_id="u"), serialize("google.protobuf.StringValue", "key", value="v"), b"w"]
    read = reader(registry, "userId STRING KEY, cents BIGINT PATH 'sum.cents'")
    assert decode(read, values, keys) == ([("u", 0), ("v", 1), ("w", 2)], {})


def test_a_schema_id_and_indexes_in_a_header(registry):
    Second = message_class('syntax = "proto3"; message First {} message Second { int32 n = 1; }', "Second")
    write, values, headers = ProtobufSerializer(Second, registry.client, IN_HEADER), [], []
    for n in (5, 0):
        context = SerializationContext("t", "value", [])
        values.append(write(Second(n=n), context))
        headers.append(context.headers)
    assert values == [b"\x08\5", b""]
    assert decode(reader(registry, "n BIGINT"), values, headers=headers) == ([(5,), (0,)], {})


def test_text_as_registries_spell_it(registry):
    """Confluent's spells out the maps of a descriptor. A map that isn't spelt out has no index."""
    common = 'syntax = "proto3"; package lib; message Money { int64 cents = 1; }'
    text = 'syntax = "proto3"; import "lib/money.proto"; message M { %s message Inner { lib.Money sum = 2; } }'
    spelt_out = "repeated .M.TagsEntry tags = 1; message TagsEntry {\n option map_entry = true;\n %s }"
    short, long = text % "map<string, string> tags = 1;", text % spelt_out % "string key = 1; string value = 2;"
    ids = [registered(registry, schema, **{"lib/money.proto": common}) for schema in (short, long)]
    tagged, inner = b"\x0a\x06\x0a\x01a\x12\x01b", b"\x12\x02\x08\x05"
    payloads = [id.to_bytes(5) + b"\0" + tagged for id in ids]
    payloads += [ids[0].to_bytes(5) + b"\4\0\0" + inner, ids[1].to_bytes(5) + b"\4\0\2" + inner]
    read = reader(registry, "a STRING PATH 'tags.a', cents BIGINT PATH 'sum.cents'")
    assert decode(read, payloads) == ([("b", None), ("b", None), (None, 5), (None, 5)], {})


def test_bad_payloads_are_refused_and_their_neighbours_pass(registry):
    id = registered(registry, serialized(EVERYTHING))
    good, frame = framed(id, Order(total=1.5)), id.to_bytes(5)
    deep = b""
    for _ in range(120):
        size = len(deep)
        deep = b"\x22" + (bytes([size]) if size < 128 else bytes([size & 127 | 128, size >> 7])) + deep
    bad = {
        good[:-1]: "doesn't fit the message shop.Order: it is damaged",
        good + b"\x0a\x01\xff": "damaged",
        frame + b"\0\x70\x05": "its field total is of another type",
        frame + b"\4\0\0" + deep: "nested over 100 deep",
        frame + b"\2\2": "no message at [1]",
        frame + b"\2\1": "no message at [-1]",
        frame + b"\x7e\0": "message indexes",
        frame: "message indexes",
        good[6:]: "PROTOBUF with SCHEMA",
        b"": "empty",
    }
    rows, refused = decode(reader(registry, "total DOUBLE"), [good, *bad, good + b"\xf8\x07\x01"])
    assert rows == [(1.5,), (1.5,)]
    assert [(words, refused[n]) for n, words in enumerate(bad.values(), 1) if words not in refused[n]] == []


def test_a_payload_with_too_many_values_is_refused(monkeypatch):
    monkeypatch.setattr(wire, "MOST_VALUES", 1000)
    read = MessageReader(Order.DESCRIPTOR, Asked()).read
    assert len(read(Order(lines=[{}] * 50, raw=bytes(5000)).SerializeToString())["lines"]) == 50
    for order in (Order(lines=[{}] * 100), Order(sizes=[0] * 1000)):
        with pytest.raises(ValueError, match="over 1,000 values"):
            read(order.SerializeToString())


def test_a_registrys_schema_reads_no_file_and_writes_none(registry, tmp_path):
    secret, planted = tmp_path / "secret.proto", tmp_path / "planted.proto"
    secret.write_text("message Secret {}")
    up, chain = "../" * 20, " ".join(f"message M{n} {{ optional M{n + 1} m = 1; }}" for n in range(3000))
    schemas = {
        registered(registry, f'import "{secret}"; message M {{}}'): "not found",
        registered(registry, f'import "{up}{secret}"; message M {{}}'): "not",
        registered(registry, f'import "{planted}"; message M {{}}', **{str(planted): "message P {}"}): "not found",
        registered(registry, 'import "gone.proto";'): "imports 'gone.proto', which can't be found",
        registered(registry, "message M {" * 50_000): "not a Protobuf schema",
        registered(registry, 'syntax = "proto3";\nmessage M { Nope n = 1; }'): 'line 2: "Nope" is not defined',
        registered(registry, "AAAA"): "neither",
        registered(registry, f"{chain} message M3000 {{}}"): "nested too deeply",
        registered(registry, "//" + "x" * 2**24): "over 16 MiB",
    }
    rows, refused = decode(reader(registry, "n BIGINT", "EXPLODE 'm'"), [id.to_bytes(5) + b"\0" for id in schemas])
    assert (rows, planted.exists()) == ([], False)
    assert [(words, refused[n]) for n, words in enumerate(schemas.values()) if words not in refused[n]] == []


def test_a_file_and_its_messages(tmp_path):
    text = '\ufeffsyntax = "proto3";\r\npackage p;\r\n// import "no.proto";\r\n'
    text += "message A { int32 n = 1; message In { int32 n = 3; } } message Bee { int32 n = 2; }"
    for clause, n in (("", 1), ("MESSAGE 'Bee'", 2), ("MESSAGE 'p.A.In'", 3)):
        assert decode(bare(tmp_path, text, "n BIGINT", clause), [b"\x08\1\x10\2\x18\3", b""]) == ([(n,), (0,)], {})
    _, refused = decode(bare(tmp_path, text, "n BIGINT"), [b"\0\0\0\0\1\0\x08\1", b'{"n": 1}'])
    assert ("leave SCHEMA out" in refused[0], "write FORMAT JSON" in refused[1]) == (True, True)
    with pytest.raises(UsageError, match=r"no message 'Bea'; did you mean Bee\?"):
        bare(tmp_path, text, "n BIGINT", "MESSAGE 'Bea'")
    with pytest.raises(Exception, match="AVRO takes no MESSAGE"):
        decoder("n BIGINT", "FORMAT AVRO SCHEMA 'a.avsc' MESSAGE 'M'")


def test_a_bare_key_is_not_taken_for_text(tmp_path):
    text = 'syntax = "proto3"; message M { int32 n = 1; } message Key { string id = 1; }'
    keys = [message_class(text, "Key")(id=id).SerializeToString() for id in ("pump-7", "p" * 36)]
    rows, refused = decode(bare(tmp_path, text, "id STRING KEY"), [b""] * 3, [*keys, b"two\nlines"])
    assert rows == [("two\nlines",)] and all("KEY FORMAT PROTOBUF with SCHEMA" in refused[n] for n in (0, 1))
    read = bare(tmp_path, text, "id STRING KEY", f"KEY FORMAT PROTOBUF SCHEMA '{tmp_path}/s.proto' MESSAGE 'Key'")
    assert decode(read, [b""] * 2, keys) == ([("pump-7",), ("p" * 36,)], {})


def test_a_debezium_delete_is_noticed():
    Row = message_class('syntax = "proto3"; message Row { int32 n = 1; string __deleted = 2; }', "Row")
    use = Use("t", schema=b'syntax = "proto3"; message Row { int32 n = 1; string __deleted = 2; }')
    payloads = [Row(n=1, __deleted=mark).SerializeToString() for mark in ("false", "true")]
    decoded = Protobuf().open(use).decoder([Field("n", Type.BIGINT)])(payloads)
    assert (list(decoded.columns[0]), list(decoded.deletes)) == ([1, 1], [1])


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("tocsin_plugins.formats.protobuf.find_spec", lambda _: None)
    with pytest.raises(ValueError, match=r"pip install '\.\[protobuf\]'"):
        Protobuf().open(Use("t"))


def test_the_kernel_takes_only_what_the_library_reads_alike():
    fields = [d.field for d in decoder(", ".join(field for field, *_ in SINGLE)).source.declared]
    random, good = Random(1), full_order().SerializeToString(deterministic=True)
    payloads = [good]
    for _ in range(4000):
        start = random.randrange(len(good))
        new = random.choice([random.randbytes(1), random.randbytes(1), b"", good[random.randrange(len(good)) :][:9]])
        payloads.append(good[:start] + new + good[start + random.choice([0, 1, 1, 1, 999]) :])
    columns, misfits = ColumnReader(Order.DESCRIPTOR, fields, 0).read(Blobs.of(payloads))
    taken = sorted(set(range(len(payloads))) - set(misfits))
    assert taken[0] == 0 and len(taken) > 500
    general = DocumentReader(fields).read([payloads[n] for n in taken], MessageReader(Order.DESCRIPTOR, Asked()).read)
    assert (general.refused, general.unreadable) == ({}, {})
    assert [[column[n] for n in taken] for column in columns] == general.columns
