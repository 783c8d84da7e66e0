"""Compile the steps into the cache. It needs no GPU."""

from __future__ import annotations

import argparse
from pathlib import Path

from tqdm import tqdm

from common.runtime.cache import cache_folder
from ladder import notebooks
from ladder.commands import arguments
from ladder.commands.output import SUCCESS, Output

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
    jobs = [(s, kernel, target) for s in steps for kernel in s.kernels for target in s.targets]
    for step, kernel, target in tqdm(
        jobs, desc="Building", unit="kernel", leave=False, disable=None
    ):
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
