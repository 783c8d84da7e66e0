"""Import paths of a release whose modules have moved. An old path gives the very same module."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "common.device.orders": "ladder.step09.orders",
    "common.device.routes": "ladder.step09.routes",
    "common.device.schedule": "common.schedule",
    "common.display.l2": "ladder.show.l2",
    "ladder.emulator_speed": "ladder.benchmark.emulator_speed",
    "ladder.execution": "ladder.running.execution",
    "ladder.hopper.choice": "ladder.families.hopper_choice",
    "ladder.layer_speed": "ladder.benchmark.layer_speed",
    "ladder.notebooks": "ladder.commands.notebooks",
    "ladder.plans": "ladder.running.plans",
    "ladder.rehearsal": "ladder.running.rehearsal",
    "ladder.report": "ladder.benchmark.report",
    "ladder.report_worker": "ladder.benchmark.report_worker",
    "ladder.show_sm120": "ladder.show.sm120",
    "ladder.verification": "ladder.running.verification",
}


class _OldPaths(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever stands in sys.modules once the module has run.
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


sys.meta_path.insert(0, _OldPaths())
