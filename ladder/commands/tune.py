"""Find a step's fastest setting for a shape on this GPU, and remember it."""

from __future__ import annotations

import argparse
import math
import re

from ladder import catalog
from ladder.commands import arguments
from ladder.commands.output import SUCCESS, Output
from ladder.tuning.search import tune
from ladder.tuning.space import describe

EXAMPLES = """\
  ladder tune 16 --shape 2k --shape 8k     step16 runs the winners from then on
  ladder tune 16 --shape 16x8192x8192 --again
  ladder tune 21 --try geometry.stages=3,4 --try schedule.height=4,8,16"""

_DEFAULT_SHAPE = (4096, 4096, 4096)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", help="such as 16 or step16")
    arguments.add_shapes(parser)
    parser.add_argument(
        "--try",
        dest="choices",
        type=_parse_choice,
        action="append",
        metavar="KNOB=N,N",
        help="values to try, in every combination; may repeat (default: the step's own space)",
    )
    parser.add_argument("--again", action="store_true", help="search even if a winner is known")


def run(args: argparse.Namespace, output: Output) -> int:
    step = catalog.load(args.step)
    space: dict[str, list[int]] = {}
    for knob, values in args.choices or []:
        space.setdefault(knob, []).extend(values)
    for shape in args.shape or [_DEFAULT_SHAPE]:
        found = tune(step, *shape, space=space or None, again=args.again)
        for trial in sorted(found.trials, key=lambda trial: -(trial.microseconds or math.inf)):
            time = f"{trial.microseconds:.1f} µs" if trial.microseconds else "dropped"
            cause = trial.dropped and f": {trial.dropped.splitlines()[0]}"
            output.summary(f"{time:>12}  {describe(trial.setting)}{cause}")
        output.result(
            repr(found),
            step=step.name,
            shape=shape,
            setting=found.setting,
            source=found.source,
            microseconds=found.microseconds,
            trials=[trial._asdict() for trial in found.trials],
        )
    return SUCCESS


def _parse_choice(text: str) -> tuple[str, list[int]]:
    if not (match := re.fullmatch(r"([\w.]+)=([0-9]+(?:,[0-9]+)*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no choice. Write geometry.stages=3,4")
    return match[1], [int(value) for value in match[2].split(",")]
