"""Show the steps, and where each runs on this machine."""

from __future__ import annotations

import argparse

from common.runtime.gpu import current_gpu
from ladder.commands import arguments
from ladder.commands.output import SUCCESS, Output

EXAMPLES = """\
  ladder list
  ladder list 4 21 --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)


def run(args: argparse.Namespace, output: Output) -> int:
    gpu, steps = current_gpu(), arguments.chosen_steps(args)
    gpus = {step: ", ".join(target.gpus for target in step.targets) for step in steps}
    title_width = max(len(step.title) for step in steps)
    gpus_width = max(map(len, gpus.values()))
    for step in steps:
        where = "this GPU" if step.runs_on(gpu) else "the emulator"
        output.result(
            f"{step.name}  {step.title:<{title_width}}  for {gpus[step]:<{gpus_width}}  "
            f"runs here on {where}",
            step=step.name,
            title=step.title,
            targets=[target.name for target in step.targets],
            runs_on="gpu" if step.runs_on(gpu) else "emulator",
        )
    return SUCCESS
