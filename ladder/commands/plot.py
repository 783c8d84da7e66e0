"""Draw each ladder against cuBLAS."""

from __future__ import annotations

import argparse

from ladder.commands import arguments
from ladder.commands.output import SUCCESS, Output

EXAMPLES = """\
  ladder plot                          one picture for each ladder
  ladder plot 21 --out pictures        the Hopper ladder as far as step21"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)
    arguments.add_out(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    from ladder import show

    steps = arguments.chosen_steps(args)
    arguments.check_writable(args.out)
    for top in steps if args.steps else [s for s in steps if all(s is not o.parent for o in steps)]:
        path = args.out / f"ladder-to-{top.name}.png"
        show.throughput(top).savefig(path, dpi=130)
        output.result(f"Wrote {path}", step=top.name, plot=path)
    return SUCCESS
