"""List a checkout's public interface. Run in a release's checkout, it writes interface.json."""

import argparse
import ast
import importlib
import inspect
import json
import sys
from pathlib import Path


def parameters(function):
    """Each as `name`, `name=` if it is optional, `*name` or `**name`. `*` starts the keywords."""
    listed = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(name[0] == "*" for name in listed):
            listed.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        listed.append(stars + each.name + "=" * (each.default is not each.empty))
    return listed


def flags():
    """Each command's options and arguments, with the choices that they take."""
    from ladder import cli

    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        name: [
            f"{flag} {choice}".strip()
            for action in parser._actions
            for flag in action.option_strings or [action.dest]
            for choice in ("", *(action.choices or ()))
        ]
        for name, parser in commands.choices.items()
    }


def _defined_names(file):
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (name for name in ast.walk(node) if isinstance(name, ast.Name))
            yield from (name.id for name in names if isinstance(name.ctx, ast.Store))


def _described(name, value):
    ours = getattr(value, "__module__", "").startswith(("ladder", "common"))
    is_plain_class = inspect.isclass(value) and inspect.isfunction(value.__init__)
    is_tuple = inspect.isclass(value) and issubclass(value, tuple)
    is_protocol = getattr(value, "_is_protocol", False)
    takes = inspect.isroutine(value) or ((is_plain_class or is_tuple) and not is_protocol)
    return f"{name}({', '.join(parameters(value))})" if ours and takes else name


def _members(file, module):
    for name in dict.fromkeys([*_defined_names(file), *getattr(module, "__all__", ())]):
        if name.startswith("_") or not hasattr(module, name):
            continue
        yield _described(name, value := getattr(module, name))
        if inspect.isclass(value) and value.__module__ == module.__name__:
            for member in vars(value):
                if member == "__call__" or not member.startswith("_"):
                    yield _described(f"{name}.{member}", getattr(value, member))


def modules(root):
    found = {}
    for file in sorted(
        f for package in ("common", "ladder") for f in root.glob(f"{package}/**/*.py")
    ):
        name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        if not name.rpartition(".")[2].startswith(("test_", "_")):
            found[name] = "; ".join(_members(file, importlib.import_module(name)))
    return found


if __name__ == "__main__":
    sys.path.insert(0, ".")
    interface = {"modules": modules(Path()), "flags": {k: "; ".join(v) for k, v in flags().items()}}
    Path(__file__).with_suffix(".json").write_text(json.dumps(interface, indent=1) + "\n")
