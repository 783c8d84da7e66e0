"""Compile the steps into the cache. It needs no GPU."""

from __future__ import annotations

import argparse

from tqdm import tqdm

from common.runtime.cache import cache_folder
from ladder.commands import arguments
from ladder.commands.output import SUCCESS, Output

EXAMPLES = """\
  ladder build
  ladder build 20 21"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    steps = arguments.chosen_steps(args)
    jobs = [(s, kernel, target) for s in steps for kernel in s.kernels for target in s.targets]
    for step, kernel, target in tqdm(jobs, desc="Building", unit="kernel", leave=False):
        build = step.build(kernel, target)
        output.result(
            f"{step.name} {kernel:<6} for {target.name}: {build.registers} registers, "
            f"{build.spill_bytes} bytes of spills",
            step=step.name,
            kernel=kernel,
            target=target.name,
            registers=build.registers,
            spill_bytes=build.spill_bytes,
        )
    output.summary(f"The build cache is {cache_folder()}", cache=cache_folder())
    return SUCCESS
