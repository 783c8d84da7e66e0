"""Say what limits a step, and estimate its time. It needs no GPU."""

from __future__ import annotations

import argparse
from pathlib import Path

from common.limits import rates
from common.sizes import Shape
from ladder import catalog, families
from ladder.commands import arguments
from ladder.commands.output import SUCCESS, Output
from ladder.limits.analysis import Limits, choose_gpu
from ladder.limits.comparison import Comparison, compare
from ladder.step import Step

EXAMPLES = """\
  ladder limits 0 1                    each at the shape that suits it
  ladder limits 15 --shape 2k --gpu "RTX 5090"
  ladder limits 27 --against 26        which bounds moved, and whether it is faster
  ladder limits 9 --plot step09.png"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)
    arguments.add_shapes(parser)
    parser.add_argument(
        "--gpu", help=f"one of {', '.join(rates.known())}; default: this machine's, or the step's"
    )
    parser.add_argument(
        "--against",
        metavar="STEP",
        help="compare with that step: measured if this GPU runs both and no --gpu is given",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="for one step at one shape")


def run(args: argparse.Namespace, output: Output) -> int:
    before = catalog.load(args.against) if args.against else None
    jobs = [
        (step, shape)
        for step in _steps(args, before)
        for shape in args.shape or [families.of(step.targets[0]).shape_for(step)]
    ]
    if args.plot:
        if len(jobs) > 1:
            raise ValueError("--plot draws one step at one shape. Name one of each")
        arguments.check_writable(args.plot.parent, "Choose another --plot")
    for step, shape in jobs:
        found = _report(before, step, shape, args.gpu, output)
        if args.plot:
            found.picture().save(args.plot)
            output.summary(f"Wrote {args.plot}", plot=args.plot)
    return SUCCESS


def _steps(args: argparse.Namespace, before: Step | None) -> list[Step]:
    """With none named, all that suit the other arguments. A wrong one fails before any work."""
    steps, others = arguments.chosen_steps(args), [before] if before else []
    if not args.steps:
        gpu = rates.named(args.gpu) if args.gpu else None
        needed = [step.targets[0] for step in others] + ([gpu.target] if gpu else [])
        steps = [s for s in steps if s is not before and set(needed) <= set(s.targets)] or steps
    for step in steps:
        choose_gpu(args.gpu, *others, step)
    return steps


def _report(
    before: Step | None, step: Step, shape: Shape, gpu: str | None, output: Output
) -> Limits | Comparison:
    comparison = compare(before, step, shape, gpu) if before else None
    limits = comparison.after if comparison else step.limits(*shape, gpu)
    names = ("step", "shape", "gpu", "bounds", "binding", "missing", "microseconds", "advice")
    facts = {name: getattr(limits, name) for name in names}
    if comparison:
        verdict = ("kind", "outcome", "speedup", "error", "moved", "microseconds")
        facts["comparison"] = {name: getattr(comparison, name) for name in verdict}
    output.result(f"{comparison or limits}\n", kind="estimated", **facts)
    return comparison or limits
