"""Verify and time every step that this GPU runs, and the portable layer, and write the records."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import math
from pathlib import Path

from tqdm import tqdm

from common.bench import cublas_releases, protocol, records
from common.bench.records import Record, Row
from common.emulator import KernelFault, PtxError
from common.nvfp4.cases import VerificationError
from common.runtime import diagnosis
from common.runtime import gpu as runtime
from common.runtime.targets import ARCHITECTURES, UnsupportedGPUError
from common.sizes import Shape
from ladder import benchmark, catalog, families
from ladder.benchmark import report
from ladder.commands import arguments
from ladder.commands.output import CANNOT_RUN, SUCCESS, WRONG, Output
from ladder.step import Step

EXAMPLES = """\
  ladder report                        each step in its own process, so a hang costs one row
  ladder report --quick --shape 8k
  ladder report 0 1 2 --time-limit 60"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_steps(parser)
    arguments.add_shapes(parser)
    arguments.add_out(parser)
    parser.add_argument("--quick", action="store_true", help="three rounds with short rests")
    parser.add_argument(
        "--time-limit",
        type=_seconds,
        default=300,
        metavar="SECONDS",
        help="for each step (default: %(default)s)",
    )


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def run(args: argparse.Namespace, output: Output) -> int:
    named = arguments.chosen_steps(args) if args.steps else []
    if obstacle := diagnosis.gpu_obstacle():
        if not (named or diagnosis.gpu_obstacle(among=ARCHITECTURES)):
            arguments.check_writable(args.out)
            output.summary(f"No step runs on {runtime.current_gpu()}, but the portable layer does")
            return _report_layer(args, output)
        raise UnsupportedGPUError(
            f"a report needs a GPU that runs a step, and {obstacle}. {diagnosis.STILL_WORKS}: "
            "try `ladder verify`"
        )
    gpu = runtime.current_gpu()
    steps = named or catalog.steps_for(gpu)
    if not gpu or not steps:
        raise UnsupportedGPUError(f"no step runs on {gpu}. `ladder list` shows what each needs")
    shapes = _checked_shapes(args.shape, steps, gpu)
    arguments.check_writable(args.out)

    job = report.Job(shapes, protocol.QUICK if args.quick else protocol.STANDARD, args.time_limit)
    record = benchmark.new_record(gpu, job.protocol, None)
    output.summary(f"Verifying and timing {len(steps)} steps on {gpu}", gpu=record.gpu)
    if advice := diagnosis.torch_advice(diagnosis.inspect_machine()):
        output.warning(str(advice))
    # At the start, when it is not too late to install another.
    if concerns := cublas_releases.advice(record.versions["cublas"], record.gpu["target"]):
        output.warning(". ".join(concerns))
    bar = tqdm(total=len(steps), desc="Reporting", unit="step", leave=False, disable=None)

    def keep(row: Row) -> None:
        record.save(args.out)
        output.summary(_describe(row))
        bar.update()

    try:
        with bar:
            report.fill(record, [step.name for step in steps], job, keep)
    finally:
        _conclude(record, args.out, output)
    _set_beside_estimates(record, output)

    outcomes = {row.outcome for row in record.rows.values()}
    if outcomes & {"wrong", "hung", "crashed"}:
        return WRONG
    if outcomes != {"timed"}:
        return CANNOT_RUN
    return SUCCESS if named else _report_layer(args, output)


def _report_layer(args: argparse.Namespace, output: Output) -> int:
    """Verify every portable tiling, and time the lessons that are built from them."""
    from ladder.benchmark import layer  # It imports steps, which other commands may not need.
    from ladder.layer import portable_tilings

    gpu = runtime.current_gpu()
    assert gpu and gpu.architecture
    try:
        for tiling in portable_tilings.candidates(gpu.architecture):
            tiling.verify(2 * tiling.roles.geometry.tokens + 3, 650, 3344, on="gpu")
        record = layer.MEASUREMENTS["portable-lessons"].take()
    except VerificationError as error:
        output.summary(f"The portable layer is WRONG: {error}", layer=str(error))
        return WRONG
    path = record.save(args.out / layer.SHIPPED.name, holds="portable-lessons")
    table = layer.table_of_times(record)
    output.summary(f"\nThe portable layer is right.\n\n{table}\n\nThe record is {path}", layer=path)
    return SUCCESS


def _checked_shapes(asked: list[Shape] | None, steps: list[Step], gpu: runtime.Gpu) -> list[Shape]:
    """Refuse now what every step's process would refuse."""
    (family,) = {families.of(step.target_on(gpu)) for step in steps}
    distinct = benchmark.timeable(asked or [*benchmark.DEFAULT_SHAPES, *family.thin_shapes])
    for shape in distinct:
        family.check_shape(shape)
    return distinct


def _describe(row: Row) -> str:
    if row.outcome == "timed":
        verdict = "is right, and was timed"
    elif row.outcome == "wrong":
        verdict = f"is WRONG: {row.cause}"
    else:
        verdict = f"{'passed verify, and then ' * row.verified}{row.outcome}: {row.cause}"
    return "\n  warning: ".join([f"{row.step} {verdict}", *row.warnings])


def _set_beside_estimates(record: Record, output: Output) -> None:
    """Last, since the record is safe by now and this takes a few seconds a step."""
    if not record.arms("step"):
        return
    try:
        estimated = report.estimates_of(record)
    except (KernelFault, PtxError) as error:  # It ran on the GPU, so its timing stands.
        output.warning(f"there are no estimates, since the emulator stopped: {error}")
        return
    facts = [
        {name: getattr(limits, name) for name in ("step", "shape", "microseconds", "binding")}
        for shapes in estimated.values()
        for limits in shapes.values()
    ]
    output.summary(f"\n{report.estimates_table(record, estimated)}", estimates=facts)


def _conclude(record: Record, folder: Path, output: Output) -> None:
    from common.display import throughput

    if all(row.outcome in records.UNFINISHED for row in record.rows.values()):
        return
    path = record.save(folder)
    plot = path.with_suffix(".png")
    throughput.measured(record, list(record.rows)).save(plot)
    for row in record.rows.values():
        timings = [
            dataclasses.asdict(result) for result in record.results if result.arm == row.step
        ]
        output.result(**dataclasses.asdict(row), timings=timings)
    output.summary(
        f"\n{throughput.table(record)}\n\nThe record is {path}, and the plot is {plot}\n"
        "The notebooks plot it from results/ beside their folder, or from LADDER_RESULTS",
        record=path,
        plot=plot,
    )
