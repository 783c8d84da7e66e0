"""Time the steps beside cuBLAS, and save a record."""

from __future__ import annotations

import argparse
import dataclasses

from tqdm import tqdm

from common.bench import protocol
from common.bench.records import Record
from ladder import benchmark, catalog
from ladder.commands import arguments
from ladder.commands.output import SUCCESS, Output

EXAMPLES = """\
  ladder bench                         every step that this GPU runs
  ladder bench 21 --shape 4k --shape 8k
  ladder bench --emulator              the emulator beside torch.matmul; needs no GPU"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)
    arguments.add_shapes(parser)
    arguments.add_out(parser)
    parser.add_argument("--quick", action="store_true", help="three rounds with short rests")
    parser.add_argument(
        "--emulator", action="store_true", help="time the emulator beside torch.matmul"
    )


def run(args: argparse.Namespace, output: Output) -> int:
    from common.display.throughput import table

    if args.emulator:
        return _time_the_emulator(args, output)

    steps = arguments.chosen_steps(args) if args.steps else []
    shapes = args.shape or benchmark.DEFAULT_SHAPES
    arguments.check_writable(args.out)
    with tqdm(total=len(shapes), desc="Timing", unit="shape", leave=False, delay=1) as bar:

        def keep(record: Record) -> None:
            output.summary(record=record.save(args.out))
            bar.update()

        record = benchmark.bench(
            steps, shapes, protocol.QUICK if args.quick else protocol.STANDARD, keep
        )
    for result in record.results:
        output.result(**dataclasses.asdict(result))
    output.summary(f"{table(record)}\nThe record is {args.out / record.file_name}")
    return SUCCESS


def _time_the_emulator(args: argparse.Namespace, output: Output) -> int:
    from ladder import emulator_speed

    steps = arguments.chosen_steps(args) if args.steps else catalog.steps()[:1]
    for line in emulator_speed.measure(steps, args.shape or emulator_speed.DEFAULT_SHAPES):
        output.result(line, text=line)
    return SUCCESS
