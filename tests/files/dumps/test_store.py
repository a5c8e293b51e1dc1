import io

import pytest

from tocsin.common.errors import UsageError
from tocsin.files.dumps.container import read_dump, write_dump
from tocsin.files.dumps.store import FolderStore
from tocsin.plugin import Capture, Field, Firing, Type

FIRING = Firing("id", "id", "r", "s", {"k": "a"}, 1, 1_500_000, "fired", {"n": 1})
FIELDS = [
    Field("n", Type.INTEGER),
    Field("any name", Type.STRING),
    Field("_time", Type.TIMESTAMP),
    Field("ok", Type.BOOLEAN),
    Field("x", Type.FLOAT),
]
CAPTURE = Capture(FIRING, "s", FIELDS, [[-1, 0, 2**63 - 1, "é", 7, True, 0.1], [5, 1, *[None] * 5]], False)


def test_a_dump_keeps_names_types_nulls_and_its_firing():
    assert read_dump(io.BytesIO(write_dump(CAPTURE)), "d") == CAPTURE


def test_a_dump_of_a_later_format_or_a_cut_one_is_refused():
    data = write_dump(CAPTURE)
    with pytest.raises(UsageError, match="format version 3"):
        read_dump(io.BytesIO(data.replace(b"tocsin.version\x022", b"tocsin.version\x023")), "d")
    with pytest.raises(UsageError, match="damaged"):
        read_dump(io.BytesIO(data[:-20]), "d")


def test_a_file_replaces_a_link_and_leaves_an_open_reader_the_old_contents(tmp_path):
    store, victim = FolderStore(tmp_path / "dumps"), tmp_path / "victim"
    victim.write_text("untouched")
    store.put("k/old", b"old")
    (tmp_path / "dumps/k/link").symlink_to(victim)
    with (tmp_path / "dumps/k/old").open() as reader:
        store.put("k/old", b"new")
        store.put("k/link", b"dump")
        assert reader.read() == "old"
    assert victim.read_text() == "untouched"
    assert {p.name: p.read_text() for p in (tmp_path / "dumps").rglob("*") if p.is_file()} == {
        "old": "new",
        "link": "dump",
    }
