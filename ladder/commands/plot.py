"""Draw each ladder against cuBLAS."""

from __future__ import annotations

import argparse

from common.bench import published
from ladder import catalog, families
from ladder.commands import arguments
from ladder.commands.output import SUCCESS, Output

EXAMPLES = """\
  ladder plot                          each ladder as far as its top
  ladder plot 21 --out pictures        the Hopper ladder as far as step21"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)
    arguments.add_out(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    from ladder import show

    steps = arguments.chosen_steps(args)
    if not args.steps:  # A user's own step may have no figures yet.
        tops = [family.top() for family in families.FAMILIES]
        tops += [families.of(top.targets[0]).to_draw(catalog.lineage(top)) for top in tops]
        # The plots of the steps after it leave the GB300 article's ladder out.
        last_rung = catalog.load(published.load("gb300")["ladder"][-1]["step"])
        steps = list(dict.fromkeys([last_rung, *tops]))
    arguments.check_writable(args.out)
    for top in steps:
        path = args.out / f"ladder-to-{top.name}.png"
        show.throughput(top).save(path)
        output.result(f"Wrote {path}", step=top.name, plot=path)
    return SUCCESS
