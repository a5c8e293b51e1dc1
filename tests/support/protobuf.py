"""Makes Protobuf messages with Google's own compiler and library, and none of Tocsin."""

import base64
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from google.type import date_pb2
from grpc_tools import protoc

EVERYTHING = """syntax = "proto3";
package shop;
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
import "confluent/meta.proto";
import "confluent/type/decimal.proto";

message Order {
  enum State { NEW = 0; PAID = 1; LOST = -1; }
  message Line { string sku = 1; float unit_price = 2; repeated Line parts = 3; Line next = 4; }
  string order_id = 1 [(confluent.field_meta).tags = "PII"];
  google.protobuf.Timestamp ts = 2;
  int32 i32 = 3; int64 i64 = 4; uint32 u32 = 5; uint64 u64 = 6; sint32 s32 = 7; sint64 s64 = 8;
  fixed32 f32 = 9; fixed64 f64 = 10; sfixed32 sf32 = 11; sfixed64 sf64 = 12;
  float ratio = 13; double total = 14; bool gift = 15; bytes raw = 16; State state = 17;
  optional int32 rating = 18;
  Line first = 19;
  repeated Line lines = 20;
  repeated sint32 sizes = 21;
  map<string, string> labels = 22;
  map<int32, Line> by_number = 23;
  oneof payment { string card = 24; int64 voucher = 25; Line swap = 26; }
  google.protobuf.DoubleValue tip = 27;
  google.protobuf.Duration wait = 28;
  google.protobuf.Struct extra = 29;
  google.type.Date due = 30;
  confluent.type.Decimal amount = 31;
  string renamed = 100000 [json_name = "other"];
}
"""


@cache
def compiled(text, **imported):
    """The descriptors of a file, which comes last, and of its imports. These are named without their `.proto`."""
    modules = date_pb2, meta_pb2, decimal_pb2
    ready = FileDescriptorSet(file=[FileDescriptorProto.FromString(m.DESCRIPTOR.serialized_pb) for m in modules])
    with TemporaryDirectory() as name:
        folder = Path(name)
        for stem, content in (imported | {"main": text}).items():
            (folder / f"{stem}.proto").write_text(content)
        (folder / "in").write_bytes(ready.SerializeToString())
        arguments = [f"-I{folder}", f"-I{files('grpc_tools') / '_proto'}", f"--descriptor_set_in={folder}/in"]
        assert not protoc.main(["protoc", *arguments, "--include_imports", f"-o{folder}/out", f"{folder}/main.proto"])
        return FileDescriptorSet.FromString((folder / "out").read_bytes()).file


@cache
def _pool(text, **imported):
    pool = DescriptorPool()
    for file in compiled(text, **imported):
        pool.Add(file)
    return pool


def message_class(text, name, **imported):
    return GetMessageClass(_pool(text, **imported).FindMessageTypeByName(name))


def serialized(text):
    """A schema as Confluent's clients for Python, Go and .NET register it."""
    return base64.b64encode(compiled(text)[-1].SerializeToString()).decode()


def framed(id, message, indexes=b"\0"):
    return id.to_bytes(5) + indexes + message.SerializeToString(deterministic=True)


def full_order():
    line = {"sku": "böx", "unit_price": 0.99, "parts": [{"sku": "lid"}], "next": {"sku": "tape"}}
    return message_class(EVERYTHING, "shop.Order")(
        order_id="o-1",
        ts={"seconds": 1740830400, "nanos": 123456789},
        i32=-(2**31),
        i64=-(2**63),
        u32=2**32 - 1,
        u64=2**63 - 1,
        s32=-5,
        s64=-(2**62),
        f32=2**32 - 1,
        f64=7,
        sf32=-8,
        sf64=-9,
        ratio=0.99,
        total=0.1,
        gift=True,
        raw=b"text",
        state="LOST",
        rating=0,
        first=line,
        lines=[line, {"unit_price": 2.5}],
        sizes=[1, -2],
        labels={"team": "db"},
        by_number={7: line},
        voucher=0,
        tip={"value": 0},
        wait={"seconds": -1, "nanos": -500_000_000},
        extra={"a": {"b": [5, None, "x"]}},
        due={"year": 2025, "month": 4, "day": 1},
        renamed="r",
        amount={"value": b"\xfb\x2e", "scale": 2},
    )
