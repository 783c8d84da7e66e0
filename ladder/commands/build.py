"""Compile the steps into the cache. It needs no GPU."""

from __future__ import annotations

import argparse
from pathlib import Path

from tqdm import tqdm

from common.runtime.cache import cache_folder
from common.runtime.targets import TARGETS
from ladder import dispatch, notebooks
from ladder.commands import arguments
from ladder.commands.output import SUCCESS, Output
from ladder.step import OUTPUTS

EXAMPLES = """\
  ladder build
  ladder build 20 21
  LADDER_CACHE=handout ladder build --notebooks    a cache for machines with no compiler"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)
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
    if paths:
        arguments.check_writable(cache_folder(), "Set LADDER_CACHE to another folder")
    variants = [step.variant(target) for step in steps for target in step.targets]
    if not args.steps:  # Also the other tiles and types that ladder.gemm may choose.
        variants += [step for target in TARGETS for step in dispatch.steps_on(target)]
    jobs = [(s, kernel, s.targets[0]) for s in dict.fromkeys(variants) for kernel in s.kernels]
    for step, kernel, target in tqdm(
        jobs, desc="Building", unit="kernel", leave=False, disable=None
    ):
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
