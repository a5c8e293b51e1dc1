"""The tests run from the source folders, so they would not miss a package that the wheel lacks."""

import tomllib

from tests.support.command import ROOT


def test_the_wheel_has_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    roots = ROOT / "processor", ROOT / "plugins"
    found = {".".join(file.parent.relative_to(root).parts) for root in roots for file in root.rglob("*.py")}
    assert found - set(listed) == set()
