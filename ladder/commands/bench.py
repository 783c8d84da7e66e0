"""Time the steps beside cuBLAS, and save a record."""

from __future__ import annotations

import argparse
import dataclasses

from tqdm import tqdm

from common.bench import protocol
from common.bench.monitor import gpu_turn
from common.bench.records import Record
from common.bench.survey import Survey
from common.runtime.diagnosis import why_no_gpu
from common.runtime.gpu import current_gpu
from common.runtime.targets import UnsupportedGPUError
from ladder import benchmark, catalog
from ladder.commands import arguments
from ladder.commands.output import SUCCESS, Output

EXAMPLES = """\
  ladder bench                         every step that this GPU runs
  ladder bench 21 --shape 4k --shape 8k
  ladder bench 09 --sweep              a dozen shapes, of which some favour cuBLAS
  ladder bench 09 --shape 8k --protocol cooled
  ladder bench --sides                 find the two sides of this GPU's L2
  ladder bench --emulator              the emulator beside torch.matmul; needs no GPU"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)
    arguments.add_shapes(parser)
    arguments.add_out(parser)
    parser.add_argument("--sweep", action="store_true", help="add a dozen shapes of all kinds")
    method = parser.add_mutually_exclusive_group()
    method.add_argument(
        "--protocol",
        choices=protocol.PROTOCOLS,
        default="standard",
        help="the last four are the GB300 article's (default: %(default)s)",
    )
    method.add_argument("--quick", action="store_true", help="three rounds with short rests")
    parser.add_argument("--rounds", type=int, help="in place of the protocol's own number")
    parser.add_argument("--sides", action="store_true", help="probe the L2's sides instead")
    parser.add_argument(
        "--emulator", action="store_true", help="time the emulator beside torch.matmul"
    )


def run(args: argparse.Namespace, output: Output) -> int:
    from common.display.throughput import table

    if args.emulator:
        return _time_the_emulator(args, output)
    if args.sides:
        return _probe_the_sides(args, output)

    steps = arguments.chosen_steps(args) if args.steps else []
    shapes = [*(args.shape or ()), *benchmark.SWEEP * args.sweep] or benchmark.DEFAULT_SHAPES
    method = protocol.QUICK if args.quick else protocol.PROTOCOLS[args.protocol]
    if args.rounds is not None:
        method = dataclasses.replace(method, rounds=args.rounds)
    if method.from_article and not (args.shape or args.sweep):
        shapes = [(8192, 8192, 8192)]
    arguments.check_writable(args.out)
    with tqdm(total=len(shapes), desc="Timing", unit="shape", leave=False, delay=1) as bar:

        def keep(record: Record) -> None:
            output.summary(record=record.save(args.out))
            bar.update()

        record = benchmark.bench(steps, shapes, method, keep)
    output.summary(caveats=record.caveats)
    for result in record.results:
        output.result(**dataclasses.asdict(result))
    output.summary(f"{table(record)}\nThe record is {args.out / record.file_name}")
    return SUCCESS


def _probe_the_sides(args: argparse.Namespace, output: Output) -> int:
    gpu = current_gpu()
    if not gpu or not gpu.target:
        raise UnsupportedGPUError(f"the probe needs a GPU, and {why_no_gpu()}")
    arguments.check_writable(args.out)
    with gpu_turn(gpu):
        survey = Survey.take(gpu)
    path = survey.save(args.out)
    output.summary(f"{survey}\nThe survey is {path}", sides=survey.sides, record=path)
    return SUCCESS


def _time_the_emulator(args: argparse.Namespace, output: Output) -> int:
    from ladder.benchmark import timing

    steps = arguments.chosen_steps(args) if args.steps else catalog.steps()[:1]
    for line in timing.emulator_speed(steps, args.shape):
        output.result(line, text=line)
    return SUCCESS
