"""A plugin that can't be used at all is named. For those that fail on a record, see test_failing_records."""

from datetime import UTC, datetime
from types import ModuleType

import pytest

from tests.support.command import objects, tocsin, write
from tocsin.bootstrap.registry import load_catalog
from tocsin.common.errors import RunError
from tocsin.language.errors import PlanError
from tocsin.plugin import Action, Aggregate, Decoded, Field, Fold, Format, Function, Type, hookimpl
from tocsin.testing import run_plan

DECLARE = "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC 't'\n"
RECORDS = {"s": [{"k": "a", "v": v} for v in (1, 2, 3)]}


def plugin(**offers):
    module = ModuleType("outsider")
    for kind, item in offers.items():
        setattr(module, f"register_{kind}", hookimpl(lambda item=item: [item]))
    return module


def boom(*_):
    raise KeyError("boom")


@pytest.mark.parametrize(
    ("offer", "message"),
    [
        (Aggregate("odd", boom), "KeyError in line"),
        (Aggregate("odd", lambda _: None), "not a Fold, a Tally or a Sketch"),
        (Aggregate("odd", lambda _: Fold(Type.BIGINT, max, empty="none")), "not a BIGINT"),
        (Function("odd", boom), "KeyError in line"),
        (Function("odd", lambda _: Type.DOUBLE), "not a Type and a function"),
    ],
)
def test_a_plugin_that_fails_before_any_record_stops_the_command(offer, message):
    kind, use = ("function", "odd(v)") if isinstance(offer, Function) else ("aggregate", "odd(v : 2)")
    with pytest.raises(RunError, match=rf"^the {kind} odd failed \(plugin outsider\): .*{message}"):
        run_plan(DECLARE + f"SELECT {use} STREAM d FROM s", RECORDS, [plugin(**{f"{kind}s": offer})])


def call(bind):
    plan = DECLARE + "SELECT odd(v) AS w STREAM d FROM s"
    return run_plan(plan, RECORDS, [plugin(functions=Function("odd", bind))]).streams["d"][0]["w"]


def test_what_the_contracts_allow_is_no_fault():
    assert repr(call(lambda _: (Type.DOUBLE, int))) == "1.0"
    assert call(lambda _: (Type.BIGINT, lambda v: 2**70)) is None
    assert call(lambda _: (Type.DOUBLE, lambda v: float("nan"))) is None
    with pytest.raises(PlanError, match="odd: "):
        call(lambda types: len())


def test_a_formats_nan_is_an_unreadable_value_and_no_fault_of_its_own():
    class Floats(Format):
        name = "FLOATS"
        encoder = boom

        def decoder(self, fields):
            return lambda payloads: Decoded([list(map(float, payloads))])

    decode = load_catalog([plugin(formats=Floats())]).formats["FLOATS"].decoder([Field("v", Type.DOUBLE)])
    decoded = decode([b"1.5", b"nan"])
    assert (decoded.columns, decoded.refused, list(decoded.unreadable["v"])) == ([[1.5, None]], {}, [1])


def test_a_hook_that_returns_the_wrong_kind():
    with pytest.raises(RunError, match=r"outsider failed to register its actions: .*not an instance of Action"):
        load_catalog([plugin(actions=Action)])


def install(folder, code):
    (info := folder / "odd-2.dist-info").mkdir(exist_ok=True)
    write(info, entry_points_txt="[tocsin]\nodd = odd_plugin")
    (info / "METADATA").write_text("Name: odd\nVersion: 2")
    write(folder, odd_plugin_py=code)
    return {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}


def test_the_commands_name_the_plugin_and_show_no_traceback(tmp_path):
    code = """from tocsin.plugin import Action, hookimpl
class Odd(Action):
    name, fire = "ODD", None
    def prepare(self, call): return {}[1]
register_actions = hookimpl(lambda: [Odd()])"""
    write(tmp_path, plan_rql=DECLARE + "RULE r ON s WHEN v DO ODD")
    error = tocsin(tmp_path, "check", "plan.rql", code=1, **install(tmp_path, code)).stderr
    assert error == "error: the plugin odd_plugin failed in Odd.prepare, line 4 of odd_plugin.py: KeyError(1)\n"

    done = tocsin(tmp_path, "plugins", "--json", code=1, **install(tmp_path, "import no_such_library"))
    assert "the plugin odd_plugin of the package odd failed to load: ModuleNotFoundError" in done.stderr
    assert {"actions": ["ALERT"]} in [listed["offers"] for listed in objects(done.stdout)]


def test_the_helper_gives_dumps_and_bad_records():
    plan = "DECLARE ts TIMESTAMP, v BIGINT STREAM s TOPIC 't' TIME ts RULE r ON s WHEN v = 2 DO DUMP -1 TO 1"
    records = [{"ts": datetime(2024, 1, day, tzinfo=UTC), "v": v} for day, v in enumerate([1, 0, 2], 1)]
    records[1]["ts"] = "x"
    result = run_plan(plan, {"s": records})
    assert [firing.record for firing in result.firings] == [{"ts": "2024-01-03T00:00:00Z", "v": 2}]
    assert [record[-1] for record in result.dumps["s_r_dump.avro"].records] == [1, 2]
    assert len(result.refused) == 1
    assert run_plan(plan, {"s": []}).firings == []
