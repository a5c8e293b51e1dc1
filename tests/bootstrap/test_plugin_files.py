"""A Python file is a plugin through --plugin, a setting or a variable."""

import json
import sys

import pytest

from tests.support.command import objects, tocsin, write
from tocsin.bootstrap import plugin_files
from tocsin.bootstrap.registry import load_catalog
from tocsin.common.errors import RunError, UsageError
from tocsin.language.errors import PlanError
from tocsin.plugin import Function, Type

PLAN = "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC 't' RULE r ON s WHEN twice(v) > 5 DO ALERT 'log'"
TWICE = """
from tocsin.plugin import Function, Type, hookimpl

@hookimpl
def register_functions():
    return [Function("twice", lambda types: (Type.BIGINT, lambda v: v * 2))]
"""


@pytest.fixture(autouse=True)
def own_modules(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(plugin_files, "_imported", {})
    write(tmp_path, plan_rql=PLAN, s_jsonl='{"k": "a", "v": 2}\n{"k": "b", "v": 3}\n')
    yield
    for name in [*plugin_files.imported_names(), "factors"]:
        sys.modules.pop(name, None)


def test_the_flag_holds_for_one_command_and_a_plan_without_it_is_told_of_it(run, tmp_path):
    write(tmp_path, my_py=TWICE)
    fired = objects(run("backtest", "plan.rql", "--input", "s=s.jsonl", "--json", "--plugin", "my.py"))
    assert [firing["key"] for firing in fired] == [{"k": "b"}]
    assert f"my  ({tmp_path / 'my.py'})\n  functions: twice" in run("plugins", "--plugin", "my.py", "--plugin", "my.py")
    with pytest.raises(PlanError, match="load its file with --plugin"):
        run("check", "plan.rql")


def test_the_setting_is_relative_to_its_file_and_the_variable_overrides_it(run, tmp_path, monkeypatch):
    (folder := tmp_path / "conf").mkdir()
    write(folder, my_py=TWICE, a_toml='plugins = ["my.py"]', b_toml='plugins = ["gone.py"]', c_toml='plugins = "my.py"')
    run("check", "plan.rql", "--config", "conf/a.toml")
    with pytest.raises(UsageError, match=r"can't read the plugin conf/gone\.py: No such file"):
        run("check", "plan.rql", "--config", "conf/b.toml")
    with pytest.raises(UsageError, match="plugins is a list"):
        run("check", "plan.rql", "--config", "conf/c.toml")
    monkeypatch.setenv("TOCSIN_PLUGINS", "conf/my.py")
    run("check", "plan.rql", "--config", "conf/b.toml")


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("x = 1\ndef f(:\n", RunError, r"my\.py failed to load in line 2: SyntaxError"),
        ("\n\nimport no_such_library", RunError, "in line 3: ModuleNotFoundError: No module named 'no_such_library'"),
        ("raise SystemExit(3)", RunError, "in line 1: SystemExit: 3"),
        ("def twice(v):\n    return 2 * v", UsageError, r"my\.py offers nothing: mark a function with @batch"),
        (TWICE.replace("twice", "abs"), RunError, "and my both have abs among their functions: rename one"),
    ],
    ids=["syntax", "import", "exit", "no hooks", "clash"],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, code, error, message):
    write(tmp_path, my_py=code)
    with pytest.raises(error, match=message):
        load_catalog([tmp_path / "my.py"])


def test_a_file_imports_its_neighbours_and_hides_no_library(tmp_path):
    write(tmp_path, json_py="import json, factors\n" + TWICE.replace("* 2", "* json.loads(factors.TEXT)"))
    write(tmp_path, factors_py="TEXT = '7'")
    _, code = load_catalog([tmp_path / "json.py"]).functions["TWICE"].bind([Type.BIGINT])
    assert (code(3), sys.modules["json"]) == (21, json)


def test_a_file_runs_again_only_once_it_has_changed(tmp_path):
    write(tmp_path, my_py=TWICE)
    first = plugin_files.import_file(tmp_path / "my.py")
    assert plugin_files.import_file(tmp_path / "my.py") is first is sys.modules["my"]
    write(tmp_path, my_py=TWICE.replace("* 2", "* 3"))
    assert load_catalog([str(tmp_path / "my.py")]).functions["TWICE"].bind([Type.BIGINT])[1](1) == 3


def test_items_can_be_given_one_by_one():
    assert {"ONE", "TWO"} <= load_catalog([Function("one", print), Function("two", print)]).functions.keys()


def test_a_failure_in_a_files_code_is_one_line(tmp_path):
    action = "class A(Action):\n    name = 'PING'\n    fire = prepare = lambda *_: 1 / 0\n"
    hook = "@hookimpl\ndef register_actions():\n    return [A()]"
    write(tmp_path, my_py=f"from tocsin.plugin import Action, hookimpl\n{action}{hook}")
    write(tmp_path, plan_rql="DECLARE k STRING KEY STREAM s TOPIC 't' RULE r ON s WHEN TRUE DO PING")
    assert "line 4 of my.py" in tocsin(tmp_path, "check", "plan.rql", "--plugin", "my.py", code=1).stderr
