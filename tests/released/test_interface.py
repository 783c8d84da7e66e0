"""A program that follows a release's docs and notebooks finds the names that they show."""

import pkgutil
import tomllib
from pathlib import Path

import pytest

from ladder import cli

DOCUMENTED = tomllib.loads(Path(__file__).with_name("documented.toml").read_text())


@pytest.mark.parametrize("owner", DOCUMENTED["names"])
def test_a_documented_name_is_there(owner):
    for name in DOCUMENTED["names"][owner].split():
        assert pkgutil.resolve_name(f"{owner}.{name}") is not None


@pytest.mark.parametrize("command", DOCUMENTED["flags"])
def test_a_documented_flag_is_there(command, capsys):
    with pytest.raises(SystemExit):
        cli._parser().parse_args([command, "--help"])
    usage = capsys.readouterr().out
    assert [flag for flag in DOCUMENTED["flags"][command].split() if flag not in usage] == []
