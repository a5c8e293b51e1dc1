import logging
import os

import pytest

from tocsin.cli.main import commands


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, caplog):
    """Runs a command in this process and in the test's folder, and returns its output."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "tocsin")
    for name in [name for name in os.environ if name.startswith("TOCSIN_")]:
        monkeypatch.delenv(name)

    def run(*arguments, code=0):
        capsys.readouterr()
        assert (commands(list(map(str, arguments)), standalone_mode=False) or 0) == code, capsys.readouterr()
        return capsys.readouterr().out

    return run
