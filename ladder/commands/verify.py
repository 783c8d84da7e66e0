"""Check the steps' results against the reference."""

from __future__ import annotations

import argparse
import dataclasses

from tqdm import tqdm

from common.emulator import KernelFault
from common.nvfp4.cases import VerificationError
from ladder.commands import arguments
from ladder.commands.output import SUCCESS, WRONG, Output, explain

EXAMPLES = """\
  ladder verify                        every step, on the GPU if it can, else emulated
  ladder verify 00 --shape 512x512x768
  ladder verify 21 --on emulator --seed 7"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)
    arguments.add_shapes(parser)
    parser.add_argument("--on", choices=["gpu", "emulator"], help="default: the GPU if it can")
    parser.add_argument(
        "--seed", type=int, default=0, help="of the data and the emulator's schedule"
    )
    parser.add_argument(
        "--strict",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="refuse what the ISA forbids, even if shipped kernels rely on it (default: on)",
    )


def run(args: argparse.Namespace, output: Output) -> int:
    shapes = args.shape or [()]  # Each step has a shape of its own that reaches all its code.
    jobs = [(step, shape) for step in arguments.chosen_steps(args) for shape in shapes]
    status = SUCCESS
    for step, shape in tqdm(jobs, desc="Verifying", unit="step", leave=False, disable=None):
        try:
            passed = step.verify(*shape, on=args.on, seed=args.seed, strict=args.strict)
        except (VerificationError, KernelFault) as error:
            cause = explain(error)
            text = f"{step.name} is WRONG. {cause}"
            output.result(text, step=step.name, shape=shape or None, right=False, cause=cause)
            status = WRONG
        else:
            output.result(repr(passed), **dataclasses.asdict(passed), right=True)
    return status
