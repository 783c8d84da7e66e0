"""Run as a script: compile exported files where this project cannot be imported.

For each it saves the PTX and the launches of one small product, for the test to emulate.
"""

import dataclasses
import importlib.util
import sys
from pathlib import Path

import torch

SHAPE = (130, 40, 208)


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def record(exported):
    m, n, k = SHAPE
    a, b = exported.exact_operand(m, k, "cpu"), exported.exact_operand(n, k, "cpu")
    c, runs = torch.full((m, 48), torch.nan, dtype=torch.float16), []
    for launch in exported.launches(a, b, c, 16):
        kernel, settings = launch.kernel, launch.settings()
        settings["args"] = [
            dict(vars(arg)) if dataclasses.is_dataclass(arg) else arg for arg in settings["args"]
        ]
        runs.append((exported.ptx_of(kernel, exported.TARGET), settings))
    return {"a": tuple(a), "b": tuple(b), "c": c[:, :n], "runs": runs}


if __name__ == "__main__":
    sys.modules["ladder"] = sys.modules["common"] = None
    for path in map(Path, sys.argv[1:]):
        torch.save(record(load(path)), path.with_suffix(".pt"))
