"""A plugin that misbehaves is named, and nothing that it made gets into state."""

from datetime import UTC, datetime
from types import ModuleType

import pytest

from tests.support.command import objects, tocsin, write
from tocsin.cli.registry import load_catalog
from tocsin.errors import RunError
from tocsin.language.errors import PlanError
from tocsin.plugin import Action, Aggregate, Decoded, Field, Fold, Format, Function, Tally, Type, hookimpl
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


class Bag(list):
    add = list.append

    def result(self):
        return "many"


@pytest.mark.parametrize(
    ("bind", "message"),
    [
        (boom, "KeyError"),
        (lambda _: None, "bind must return a Fold"),
        (lambda _: Fold(Type.BIGINT, boom), "KeyError"),
        (lambda _: Fold(Type.BIGINT, max, lift=len), "TypeError"),
        (lambda _: Fold(Type.BIGINT, max, finish=boom), "KeyError"),
        (lambda _: Fold(Type.BIGINT, max, lift=str), "which is not a BIGINT"),
        (lambda _: Fold(Type.BIGINT, max, empty="none"), "which is not a BIGINT"),
        (lambda _: Tally(Type.BIGINT, boom), "KeyError"),
        (lambda _: Tally(Type.BIGINT, dict), "AttributeError"),
        (lambda _: Tally(Type.BIGINT, Bag), "which is not a BIGINT"),
    ],
)
def test_an_aggregate(bind, message):
    with pytest.raises(RunError, match=rf"^the aggregate ODD \(plugin outsider\) failed: .*{message}"):
        run_plan(DECLARE + "SELECT ODD(v : 2) STREAM d FROM s", RECORDS, [plugin(aggregates=Aggregate("ODD", bind))])


def test_a_partial_result_that_a_group_could_not_save():
    odd = Aggregate("ODD", lambda _: Fold(Type.BIGINT, max, lift=lambda value: object()))
    with pytest.raises(RunError, match=r"^the aggregate ODD \(plugin outsider\) failed: TypeError"):
        run_plan(DECLARE + "SELECT ODD(v) STREAM d FROM s GROUP BY k EVERY 1m", RECORDS, [plugin(aggregates=odd)])


def call(bind):
    plan = DECLARE + "SELECT odd(v) AS w STREAM d FROM s"
    return run_plan(plan, RECORDS, [plugin(functions=Function("odd", bind))]).streams["d"][0]["w"]


@pytest.mark.parametrize(
    "bind",
    [
        boom,
        lambda _: Type.DOUBLE,
        lambda _: (Type.DOUBLE, boom),
        lambda _: (Type.DOUBLE, str),
        lambda _: (Type.BIGINT, lambda v: 1.5),
        lambda _: (Type.BIGINT, bool),
        lambda _: (Type.STRING, int),
        lambda _: (Type.STRING, lambda v: "\ud800"),
        lambda _: (Type.BOOLEAN, lambda v: [v]),
        lambda _: (Type.TIMESTAMP, lambda v: datetime.now(UTC)),
    ],
)
def test_a_function(bind):
    with pytest.raises(RunError, match=r"^the function odd \(plugin outsider\) failed"):
        call(bind)


def test_what_the_contracts_allow_is_no_fault():
    assert repr(call(lambda _: (Type.DOUBLE, int))) == "1.0"
    assert call(lambda _: (Type.BIGINT, lambda v: 2**70)) is None
    assert call(lambda _: (Type.DOUBLE, lambda v: float("nan"))) is None
    with pytest.raises(PlanError, match="odd: "):
        call(lambda types: len())


@pytest.mark.parametrize("decoded", [None, Decoded([]), Decoded([[1]]), Decoded([[1, "2"]])])
def test_a_format_that_gives_the_wrong_values(decoded):
    class Odd(Format):
        name = "ODD"
        encoder = boom

        def decoder(self, fields):
            return lambda payloads: decoded

    decode = load_catalog([plugin(formats=Odd())]).formats["ODD"].decoder([Field("v", Type.BIGINT)])
    with pytest.raises(RunError, match=r"^the format ODD \(plugin outsider\) failed"):
        decode([b"1", b"2"])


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
