"""Write a step as one readable file, with its launcher, that needs nothing of this project."""

from __future__ import annotations

import argparse
from pathlib import Path

from common import files
from ladder import catalog
from ladder.commands.output import SUCCESS, Output

EXAMPLES = """\
  ladder export 09 --out kernel.py     then: python kernel.py, or python kernel.py --ptx
  ladder export 09 --target sm_100a    the B200's build"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", help="such as 9, 09 or step09")
    parser.add_argument("--out", type=Path, default=Path("kernel.py"), help="default: %(default)s")
    parser.add_argument("--target", help="such as sm_100a or B200; default: the step's first")
    parser.add_argument("--force", action="store_true", help="replace a file that is there")


def run(args: argparse.Namespace, output: Output) -> int:
    from ladder.exporting.export import export

    step = catalog.load(args.step)
    if args.out.is_dir():
        raise IsADirectoryError(
            f"{args.out} is a folder. Name a file, such as {args.out}/kernel.py"
        )
    text = export(step.variant(args.target), args.out.name)
    if args.out.exists() and not args.force and args.out.read_bytes() != text.encode():
        raise FileExistsError(
            f"{args.out} exists, and may hold your edits. Add --force to replace it"
        )
    files.write_text(args.out, text)
    lines = text.count("\n")
    output.result(
        f"Wrote {args.out}, {lines:,} lines. `python {args.out}` checks it on a GPU, and with "
        "--ptx prints its PTX",
        step=step.name,
        file=args.out,
        lines=lines,
    )
    return SUCCESS
