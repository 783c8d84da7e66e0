"""What every step's test_step.py checks in the same way."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from common.emulator import KernelFault
from common.limits.sass import main_loop
from common.nvfp4.cases import VerificationError
from common.runtime.launch import Launch
from common.runtime.targets import Target
from common.sizes import Shape
from ladder.step import Step

RAGGED_SHAPES = ((1, 1, 16), (129, 129, 464), (257, 31, 96))
"""One value; one past a tile's edge, with a row of codes that TMA cannot address; one past two."""


def sass_opcodes(step: Step, kernel: str = "gemm", target: Target | None = None) -> Counter[str]:
    """How often each instruction, with its modifiers, stands in the SASS."""
    return Counter(opcodes_in(step.build(kernel, target).sass))


def opcodes_in(sass: str) -> list[str]:
    return re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)", sass)


def tcgen05_main_loop(sass: str, mmas: int = 8) -> Counter[str]:
    """The instructions, without modifiers, from the first scale copy to the `mmas`th MMA."""
    names = [opcode.partition(".")[0] for opcode in opcodes_in(sass)]
    last = [index for index, name in enumerate(names) if name == "UTCOMMA"][mmas - 1]
    return Counter(names[names.index("UTCCP") : last + 1])


def count_sass(step: Step, prefix: str, kernel: str = "gemm") -> int:
    return sum(n for opcode, n in sass_opcodes(step, kernel).items() if opcode.startswith(prefix))


def build_problems(step: Step, targets: Sequence[Target] = ()) -> list[str]:
    """Whatever would make a build slow or unlaunchable, for these targets or else for all."""
    problems = []
    for target in targets or step.targets:
        for name, kernel in step.kernels.items():
            build, where = step.build(name, target), f"{name} for {target.name}"
            if build.spill_bytes:
                problems.append(f"{where} spills {build.spill_bytes} bytes")
            if kernel.shared_bytes > target.shared_bytes:
                problems.append(f"{where} needs {kernel.shared_bytes} bytes of shared memory")
            # ptxas serialises wgmmas, or drops setmaxnreg, with no more than a numbered remark.
            problems += [f"{where}: {line}" for line in re.findall(r"\(C\d+\).*", build.report)]
    return problems


def result_problems(step: Step, *shape: int, **options: Any) -> list[str]:
    """What `verify` finds wrong, if anything."""
    try:
        step.verify(*shape, **options)
    except (VerificationError, KernelFault) as error:
        return [str(error)]
    return []


def exact_problems(step: Step, m: int, n: int, k: int, seed: int = 0) -> list[str]:
    """As `result_problems` in strict mode on one cluster, in half the time: on exact data alone."""
    options = {"races": True, "strict": True, "seed": seed, "sm_count": step.roles.geometry.cluster}
    try:
        step.count(m, n, k, **options)
    except (VerificationError, KernelFault) as error:
        return [f"At {m}×{n}×{k}: {error}"]
    return []


def main_loop_opcodes(step: Step) -> list[str]:
    """One pass through the main loop, each instruction with its operands."""
    loop = main_loop(step.build())
    if not loop:
        raise LookupError(f"{step.name} has no loop that waits at an mbarrier and issues MMAs")
    return [f"{each.opcode} {each.operands}" for each in loop.instructions]


def launches(step: Step, shape: Shape) -> list[Launch]:
    """Those that would compute this shape on the step's first GPU. Nothing is allocated."""
    return step.launches(step.blank_problem(shape, step.targets[0].sm_count))
