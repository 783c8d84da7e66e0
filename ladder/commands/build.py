"""Compile the steps into the cache. It needs no GPU."""

from __future__ import annotations

import argparse
import functools
from pathlib import Path

import torch
from tqdm import tqdm

from common.runtime import cache
from common.runtime.cache import cache_folder
from common.runtime.launch import Kernel
from common.runtime.targets import ARCHITECTURES, TARGETS, Target
from ladder import dispatch
from ladder.commands import arguments, notebooks, workers
from ladder.commands.output import SUCCESS, Output
from ladder.layer import eager, quantizer
from ladder.step import OUTPUTS

EXAMPLES = """\
  ladder build
  ladder build 20 21
  LADDER_CACHE=handout ladder build --notebooks    a cache for machines with no compiler"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)
    parser.add_argument(
        "--layer",
        action="store_true",
        help="also build the 500 kernels that ladder.linear and ladder.quantize choose from",
    )
    parser.add_argument(
        "--notebooks",
        type=Path,
        nargs="?",
        const=Path("notebooks"),
        metavar="FOLDER",
        help="also run the notebooks in FOLDER (default: notebooks), and keep all that they build",
    )


def run(args: argparse.Namespace, output: Output) -> int:
    steps = arguments.chosen_steps(args)
    paths = notebooks.find(args.notebooks) if args.notebooks else []
    arguments.check_writable(cache_folder(), "Set LADDER_CACHE to another folder")
    variants = [step.variant(target) for step in steps for target in step.targets]
    if not args.steps:  # Also the other tiles and types that ladder.gemm may choose.
        variants += [step for target in TARGETS for step in dispatch.steps_on(target)]
    jobs = [(s, kernel, s.targets[0]) for s in dict.fromkeys(variants) for kernel in s.kernels]
    fill_cache([(step.kernels[kernel], target) for step, kernel, target in jobs])
    for step, kernel, target in jobs:
        build, output_type = step.build(kernel, target), OUTPUTS[step.dtype]
        output.result(
            f"{step.name} {kernel:<6} for {target.name}{' in BF16' * (output_type == 'bf16')}: "
            f"{build.registers} registers, {build.spill_bytes} bytes of spills",
            step=step.name,
            kernel=kernel,
            target=target.name,
            output=output_type,
            registers=build.registers,
            spill_bytes=build.spill_bytes,
        )
    if args.layer:
        fill_cache(kernels := layer_kernels())
        output.summary(f"Built the layer's {len(kernels)} kernels", layer_kernels=len(kernels))
    if paths:
        for path in tqdm(paths, desc="Running", unit="notebook", leave=False, disable=None):
            notebooks.fill_cache(path)
            output.summary(f"Ran {path}")
        (cache_folder() / notebooks.NOTEBOOKS_STAMP).write_text(
            "".join(f"{path.name}\n" for path in paths), encoding="utf-8"
        )
        output.summary(notebooks=paths)
    output.summary(f"The build cache is {cache_folder()}", cache=cache_folder())
    return SUCCESS


def layer_kernels() -> list[tuple[Kernel, Target]]:
    """All that `quantize`, `linear` and `Experts` may ask for."""
    from ladder.experts import choice as experts  # They import steps.
    from ladder.layer import choice, portable_tilings

    x = functools.partial(torch.empty, (1, 16), device="meta")
    plans = [
        quantizer.plan(x(dtype=kind), None, on)[0]
        for on in ARCHITECTURES
        for kind in quantizer.KINDS
    ]
    steps = [step for target in TARGETS for step in dispatch.steps_on(target)]
    plans += [eager.quantize_for(step, x(dtype=step.dtype), None)[0] for step in steps]
    portable = [each for on in ARCHITECTURES for each in portable_tilings.candidates(on)]
    for tiling in (*choice.candidates(), *choice.candidates(fp8=True), *portable):
        for variant in (tiling.variant(dtype=dtype) for dtype in OUTPUTS):
            # FP8's pass has one build for a short K, and another for a long one.
            plans += [variant.plan(variant.blank_problem((1, 1, k), 1)) for k in (16, 8192)]
    plans += [
        plan for on in ARCHITECTURES for dtype in OUTPUTS for plan in experts.plans(on, dtype)
    ]
    return [*dict.fromkeys((each.kernel, plan.target) for plan in plans for each in plan.launches)]


def fill_cache(kernels: list[tuple[Kernel, Target]]) -> None:
    entries = {cache.entry_of(*job): job for job in kernels}
    missing = [job for entry, job in entries.items() if entry and not entry.exists()]
    built = workers.in_parallel(_build, missing)
    for _ in tqdm(built, "Building", len(missing), leave=False, unit="kernel", disable=None):
        pass


def _build(job: tuple[Kernel, Target]) -> None:
    cache.load(*job)
