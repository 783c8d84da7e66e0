"""Build and verify every step on all cores, draw the ladders, and say what to open next."""

from __future__ import annotations

import argparse
from typing import NamedTuple

from common.emulator import KernelFault
from common.nvfp4.cases import VerificationError
from common.progress import progress_bar
from common.runtime.gpu import current_gpu
from ladder import catalog, families
from ladder.commands import arguments, workers
from ladder.commands.output import SUCCESS, WRONG, Output, explain

EXAMPLES = """\
  ladder run                           what `make run` does
  ladder run 20 21 --out pictures"""


class Outcome(NamedTuple):
    step: str
    where: str
    cause: str = ""
    """Why it is wrong, if it is."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)
    arguments.add_out(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    from ladder import show

    steps = arguments.chosen_steps(args)
    arguments.check_writable(args.out)
    folders = [name for name in catalog.folders() if catalog.load(name) in steps]
    checked = workers.in_parallel(_build_and_verify, folders)
    bar = progress_bar(checked, "Building and verifying", len(folders), unit="step", disable=None)
    outcomes = {catalog.load(outcome.step): outcome for outcome in bar}

    for family in families.FAMILIES:
        if not (own := [step for step in family.steps() if step in outcomes]):
            continue
        right = [step for step in own if not outcomes[step].cause]
        places = " and ".join(dict.fromkeys(outcomes[step].where for step in own))
        line = f"{family.name:<7} {len(right)} of {len(own)} steps are right, {places}"
        if drawn := [step for step in right if not step.edited]:
            last = family.to_draw(drawn)
            path = args.out / f"ladder-to-{last.name}.png"
            show.throughput(last).save(path)
            line += f". The plot is {path}"
        output.summary(line)
    for outcome in outcomes.values():
        text = outcome.cause and f"\n{outcome.step} is WRONG. {outcome.cause}"
        output.result(text, **outcome._asdict(), right=not outcome.cause)
    output.summary(
        "\nNext, run `make lab`. It opens the map of the notebooks, notebooks/README.md."
    )
    return WRONG if any(outcome.cause for outcome in outcomes.values()) else SUCCESS


def _build_and_verify(name: str) -> Outcome:
    step, gpu = catalog.load(name), current_gpu()
    where = f"on {gpu.name}" if gpu and step.runs_on(gpu) else "in the emulator"
    try:
        step.verify()
    except (VerificationError, KernelFault) as error:
        return Outcome(name, where, explain(error))
    return Outcome(name, where)
