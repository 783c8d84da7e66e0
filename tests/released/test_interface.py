"""A program written against a release keeps working. interface.json lists what b0ccc7d offered."""

import functools
import importlib
import json
from pathlib import Path

import pytest

from tests.released import interface

RELEASED = json.loads(Path(interface.__file__).with_suffix(".json").read_bytes())


def member_of(owner, name):
    """A class may declare a member by its annotation alone."""
    return (
        None
        if name in getattr(owner, "__annotations__", ()) and not hasattr(owner, name)
        else getattr(owner, name)
    )


def breaks(before, now):
    """Why a call that suited the parameters `before` may not suit those of `now`."""

    def positional(parameters):
        end = next((i for i, name in enumerate(parameters) if name[0] == "*"), len(parameters))
        return [name.rstrip("=") for name in parameters[:end]]

    if positional(now)[: len(positional(before))] != positional(before):
        yield "its positional parameters have moved"
    for name in before:
        if name != "*" and name not in now and f"{name}=" not in now:
            yield f"it has lost {name}"
    for name in now:
        if name[0] != "*" and name[-1] != "=" and name not in before:
            yield f"it now needs {name}"


@pytest.mark.parametrize(
    ("before", "now", "broken"),
    [
        ("a b=", "a b= c= * d=", False),
        ("a * b", "a b=", False),
        ("a b", "b a", True),
        ("a b=", "a b", True),
        ("a b", "a * b", True),
        ("a * b=", "a", True),
        ("a", "a * b", True),
    ],
)
def test_what_counts_as_a_break(before, now, broken):
    assert any(breaks(before.split(), now.split())) == broken


@pytest.mark.parametrize("name", RELEASED["modules"])
def test_a_released_module_keeps_its_names_and_parameters(name):
    if name == "common.runtime.compiler":
        pytest.importorskip("cutlass")
    module, problems = importlib.import_module(name), []
    for member in filter(None, RELEASED["modules"][name].split("; ")):
        path, is_callable, listed = member.rstrip(")").partition("(")
        value = functools.reduce(member_of, path.split("."), module)
        if is_callable:
            before = listed.split(", ") if listed else []
            problems += [f"{path}: {why}" for why in breaks(before, interface.parameters(value))]
    assert problems == []


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_released_command_keeps_its_flags(command):
    assert set(RELEASED["flags"][command].split("; ")) <= set(interface.flags()[command])
