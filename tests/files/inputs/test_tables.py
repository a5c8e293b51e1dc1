import pytest

from tests.support.command import write
from tests.support.driver import READINGS, built_in
from tocsin.files.inputs.tables import load_lookups
from tocsin.language.check.plan import check


@pytest.mark.parametrize(("rows", "is_told"), [("", True), ("a,1\n", False)])
def test_a_table_with_only_a_header_is_told_of(tmp_path, caplog, rows, is_told):
    plan = READINGS + "DECLARE k STRING KEY, most DOUBLE TABLE t FILE 't' SELECT most STREAM d FROM s LOOKUP t ON k"
    write(tmp_path, t_csv="k,most\n" + rows)
    load_lookups(check(plan, built_in()), {"t": str(tmp_path / "t.csv")})
    assert ("the table t has no rows" in caplog.text) == is_told
