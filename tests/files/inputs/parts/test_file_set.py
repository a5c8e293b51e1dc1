"""An input's parts are found as the programs that wrote them would find them."""

import json

import pytest

from tocsin.common.errors import UsageError
from tocsin.files.inputs.parts import file_set, walking
from tocsin.files.inputs.parts.file_set import FileSet


@pytest.fixture
def found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def found(files, *places):
        """Writes the files, of which `a>b` is a link and `a:` is empty, and returns the parts of the places."""
        for file in files.split():
            name, _, target = file.partition(">")
            (path := tmp_path / name.rstrip(":")).parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(target) if target else path.write_text("" if name.endswith(":") else "x")
        return " ".join(part.path for part in FileSet(places).parts)

    return found


DAYS = "d/day=1/a.csv d/day=2/a.csv d/day=2/b.json d/day=10/a.csv"
CASES = {
    "Spark": (
        "d/_SUCCESS d/._SUCCESS.crc d/k=a/part-0 d/k=a/.part-0.crc d/_temporary/0/k=a/part-1 d/_metadata d/k=a/part-2:",
        "d",
        "d/k=a/part-0",
    ),
    "a column that begins with _": ("d/_day=1/a", "d/", "d/_day=1/a"),
    "Connect": (
        "t/x+3+0000000000.json t/x+3+0000000000.keys.json t/x+3+0000000000.headers.json t/+tmp/y t/x_$folder$",
        "t",
        "t/x+3+0000000000.json",
    ),
    "unfinished": ("d/a d/b.tmp d/c._COPYING_ d/.part-1.inprogress.7 d/README.md", "d", "d/a"),
    "numbers": ("d/part-10 d/part-9 d/part-100", "d", "d/part-9 d/part-10 d/part-100"),
    "logrotate": ("a.log a.log.1 a.log.2.gz a.log.10.gz b.log", "a.log*", "a.log.10.gz a.log.2.gz a.log.1 a.log"),
    "dateext": ("d/a d/a-20260302.gz d/a-20260301.gz", "d", "d/a-20260301.gz d/a-20260302.gz d/a"),
    "split": ("d/a.2 d/a.1", "d", "d/a.1 d/a.2"),
    "star": (DAYS, "d/*/*.csv", "d/day=1/a.csv d/day=2/a.csv d/day=10/a.csv"),
    "any depth": (DAYS + " d/c.json d/_temporary/e.json", "**/*.json", "d/c.json d/day=2/b.json"),
    "a glob of folders": (DAYS, "d/day=?", "d/day=1/a.csv d/day=2/a.csv d/day=2/b.json"),
    "a class": (DAYS, "d/day=[!2]*", "d/day=1/a.csv d/day=10/a.csv"),
    "hidden on purpose": ("d/_a d/b", "d/_*", "d/_a"),
    "in the order given": (DAYS, "d/day=10 d/day=1", "d/day=10/a.csv d/day=1/a.csv"),
    "named twice": ("d/a d/b l>d/a", "d/a ./d/a l d d/*", "d/a d/b"),
    "a name with brackets": ("a[1].csv a1.csv", "a[1].csv", "a[1].csv"),
    "a glob below brackets": ("[x]/a.csv x/b.csv", "[x]/*.csv", "[x]/a.csv"),
    "loops": ("top/d/a top/other top/d/up>.. top/d/same>. top/d/e/b top/d/e/back>../e", "top/d", "top/d/a top/d/e/b"),
    "loops side by side": ("d/a/1 d/b/2 d/a/b>../b d/b/a>../a", "d", "d/a/1 d/a/b/2"),
    "only empty files": ("d/a: d/b:", "d", "d/a"),
    "metadata of one's own": ("d/metadata/a.json", "d", "d/metadata/a.json"),
    "one file of a table": ("t/_delta_log/0.json t/a", "t/a", "t/a"),
}


@pytest.mark.parametrize(("files", "places", "parts"), CASES.values(), ids=CASES)
def test_the_parts_and_their_order(found, files, places, parts):
    assert found(files, *places.split()) == parts


@pytest.mark.parametrize(
    ("files", "place", "message"),
    [
        ("t/_delta_log/0.json t/k=a/p", "t", "t/ is a Delta table"),
        ("t/_delta_log/0.json t/k=a/p", "t/k=a", "t/ is a Delta table"),
        ("t/_delta_log/0.json t/k=a/p", "*/*/p", "t/ is a Delta table"),
        ("t/metadata/v1.metadata.json t/data/k=a/p", "t/data/k=a/*", "t/ is an Iceberg table"),
        ("lake/t/metadata/v1.metadata.json lake/t/data/p", "lake", "lake/t/ is an Iceberg table"),
        ("t/.hoodie/hoodie.properties t/p", "t", "t/ is a Hudi table"),
        ("d/a.json d/a.json.gz", "d", "d/ has both a.json and a.json.gz"),
        ("d/_SUCCESS", "d", "can't read d: there is no file with records in it"),
        ("d/a", "d/*.csv", r"can't read d/\*.csv: no file matches it"),
        ("d/a", "d/b", "can't read d/b: No such file"),
        ("d/_spark_metadata/0 d/_spark_metadata/2 d/a", "d", "batch 1 is missing"),
        ("", "s3://me:secret@bucket/a", "^an input's URL is s3://BUCKET/PATH"),
        ("", "https://host/a?signature=secret", "^an input's URL is s3://BUCKET/PATH"),
    ],
)
def test_what_would_be_misread_is_refused(found, files, place, message):
    with pytest.raises(UsageError, match=message) as raised:
        found(files, place)
    assert "secret" not in str(raised.value)


def test_only_the_files_that_a_spark_stream_committed_count(found, tmp_path):
    found("d/k=a/old d/k=a/failed d/k=a/new d/_spark_metadata/9.compact d/_spark_metadata/10", "d/k=a/old")
    for batch, name in (("9.compact", "old"), ("10", "new")):
        entry = json.dumps({"path": f"hdfs://elsewhere/d/k=a/{name}", "action": "add"})
        (tmp_path / "d/_spark_metadata" / batch).write_text(f"v1\n{entry}")
    assert found("", "d") == found("", "d/k=a") == "d/k=a/new d/k=a/old"


def test_the_limits(found, monkeypatch):
    with pytest.raises(UsageError, match="over 100 deep"):
        found("e/" * (walking.MOST_DEPTH + 2) + "a", "e")
    monkeypatch.setattr(file_set, "MOST_PARTS", 2)
    with pytest.raises(UsageError, match="name a folder further down"):
        found("d/a d/b d/c", "d")
