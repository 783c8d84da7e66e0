"""Write a step as one readable file, with its launcher, that needs nothing of this project."""

from __future__ import annotations

import argparse
from pathlib import Path

from ladder import catalog
from ladder.commands.output import SUCCESS, Output

EXAMPLES = """\
  ladder export 09 --out kernel.py     then: python kernel.py, or python kernel.py --ptx
  ladder export 09 --target sm_100a    the B200's build"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", help="such as 9, 09 or step09")
    parser.add_argument("--out", type=Path, default=Path("kernel.py"), help="default: %(default)s")
    parser.add_argument("--target", help="such as sm_100a or B200; default: the step's first")
    parser.add_argument("--force", action="store_true", help="replace a file that has been edited")


def run(args: argparse.Namespace, output: Output) -> int:
    step = catalog.load(args.step)
    path = step.variant(args.target).export(args.out, force=args.force)
    lines = path.read_text(encoding="utf-8").count("\n")
    output.result(
        f"Wrote {path}, {lines:,} lines. `python {path}` checks it on a GPU, or with "
        "--emulate on the CPU",
        step=step.name,
        file=path,
        lines=lines,
    )
    return SUCCESS
