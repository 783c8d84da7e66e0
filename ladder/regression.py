"""How `pytest ladder` notices a slower kernel with no clock: pinned figures, and mechanisms.

A step's `test_step.py` defines `holds(step)`, whose docstring says what its mechanism is. Later
steps keep that, unless their `GIVES_UP` maps the earlier step's name to a reason.
"""

from __future__ import annotations

import hashlib
import importlib.util
from collections import Counter
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from common import files
from common.limits import sass
from common.limits.sass import Instruction
from common.runtime.gpu import Gpu
from common.runtime.operands import count_tiles
from common.sizes import Shape
from ladder import catalog, dispatch
from ladder.running import pins
from ladder.step import Step
from ladder.testing import launches

_SHAPES: dict[str, Shape] = {"8192³": (8192, 8192, 8192), "16×8192×8192": (16, 8192, 8192)}
_TRAFFIC_K = 400
"""Several stages of every ring, and a tail."""
_TRAFFIC = (
    "mma_instructions",
    "mma_k",
    "tma_load_bytes",
    "tma_store_bytes",
    "global_load_sectors",
    "global_store_sectors",
    "shared_wavefronts",
)
_KINDS = {
    "waits": ("SYNCS.PHASECHK", "DEPBAR", "WARPGROUP.DEPBAR", "NANOSLEEP", "ACQBULK"),
    "barriers": ("BAR", "UCGABAR", "UTCBAR", "WARPSYNC", "ELECT"),
    "fences": ("MEMBAR", "FENCE"),
    "loads": ("UTMALDG", "UTMAPF"),
    "stores": ("STG", "UTMASTG"),
}
_HEADER = """\
# Counted from this step's SASS, its launches and an emulated run of one tile. After a deliberate
# change, write this file anew with: pytest ladder/{step} --accept-figures
"""


def count(step: Step, name: str) -> dict[str, Any]:
    """The figures of `step`, as the kernel of the folder `name`."""
    build, roles = step.build(), step.roles
    code, loop = sass.instructions(build), sass.main_loop(build)
    tile = (roles.geometry.tile_m, roles.geometry.tile_n, _TRAFFIC_K)
    counters = step.count(*tile)
    return {
        "gemm_runs_it_for": list(_chosen_for(step, name)),
        "rings": {ring: barriers.slots for ring, barriers in roles.geometry.shared.rings.items()},
        "main_loop": {
            "instructions": len(loop.instructions),
            "mmas": loop.mmas,
            "stall_cycles": loop.stall_cycles,
            **_by_kind(loop.instructions),
        }
        if loop
        else {},
        "kernel": {
            "instructions": len(code),
            "checksum": hashlib.sha256(sass.machine_code(build)).hexdigest()[:8],
            "registers": build.registers,
            "threads": step.kernels["gemm"].threads,
            "shared_bytes": step.kernels["gemm"].shared_bytes,
            **_by_kind(code),
        },
        "launches": {label: list(_launches(step, shape)) for label, shape in _SHAPES.items()},
        "traffic": {
            "shape": "×".join(map(str, tile)),
            **{counter: counters[counter] for counter in _TRAFFIC if counters[counter]},
            "panels_in_the_first_wave_at_8192": _first_wave_panels(step),
        },
    }


def moved(step: Step, name: str) -> list[str]:
    """One line for each figure that is not what the folder `name` has pinned."""
    pinned, now = dict(_flat(pins.read(name))), dict(_flat(count(step, name)))
    return [
        f"{key}: {pinned.get(key, 'none')} → {now.get(key, 'none')}"
        for key in {**pinned, **now}
        if pinned.get(key) != now.get(key)
    ]


def accept(step: Step, name: str) -> None:
    import tomli_w

    step.verify(on="emulator")  # A pinned step may reach a GPU with no rehearsal.
    figures = tomli_w.dumps({"step": name, **count(step, name)})
    files.write_text(pins.file(name), _HEADER.format(step=name) + figures)


def mechanism_of(name: str) -> ModuleType | None:
    """The folder's tests, if they define `holds`."""
    module = f"ladder.{name}.test_step"
    tests = importlib.import_module(module) if importlib.util.find_spec(module) else None
    return tests if hasattr(tests, "holds") else None


def lost_mechanisms(step: Step, name: str) -> list[str]:
    """Those that `step` lacks, and ought to have as the kernel of the folder `name`."""
    due: dict[str, ModuleType] = {}
    for rung in catalog.lineage(catalog.load(name)):
        if rung.name.isidentifier() and (mechanism := mechanism_of(rung.name)):
            given_up = vars(mechanism).get("GIVES_UP", ())
            due = {**{n: m for n, m in due.items() if n not in given_up}, rung.name: mechanism}
    return [f"{rung}: {due[rung].holds.__doc__}" for rung in due if not due[rung].holds(step)]


def _by_kind(code: Iterable[Instruction]) -> dict[str, str]:
    """A wait's operand says how much may still be in flight, so it counts as part of its name."""
    texts = [f"{i.opcode} {i.operands}" if "DEPBAR" in i.opcode else i.opcode for i in code]
    found = {
        kind: Counter(text for text in texts if text.startswith(prefixes))
        for kind, prefixes in _KINDS.items()
    }
    return {
        kind: "; ".join(f"{times} × {text}" for text, times in sorted(counted.items()))
        for kind, counted in found.items()
        if counted
    }


def _launches(step: Step, shape: Shape) -> Iterator[str]:
    for launch in launches(step, shape):
        cluster = launch.cluster_ctas
        yield (
            f"{launch.kernel.name} on {launch.ctas} CTAs"
            + f" in clusters of {cluster}" * (cluster > 1)
            + ", dependent" * launch.dependent
        )


def _first_wave_panels(step: Step) -> int:
    roles: Any = step.roles
    clusters = step.targets[0].sm_count // roles.geometry.cluster
    routes = roles.schedule.routes(*count_tiles(8192, 8192, roles.geometry), clusters)
    return sum(len({route[0][side] for route in routes if route}) for side in (0, 1))


def _chosen_for(step: Step, name: str) -> Iterator[str]:
    for target in step.targets:
        gpu = Gpu(0, "a GPU that nobody has tuned", target.capability, target.sm_count, 0)
        for label, shape in _SHAPES.items():
            if dispatch.best_step(shape, gpu).name.startswith(name):
                yield f"{label} on {target.name}"


def _flat(figures: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in figures.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
