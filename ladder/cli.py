"""The `ladder` command."""

from __future__ import annotations

import argparse
import io
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from common.bench import protocol, records
from common.bench.records import Record
from common.emulator import KernelFault
from common.nvfp4.cases import VerificationError
from common.runtime.cache import cache_folder
from common.runtime.gpu import current_gpu
from common.sizes import Shape
from ladder import benchmark, catalog, verification
from ladder.step import Step

WRONG, CANNOT_RUN, INTERRUPTED = 1, 2, 130

EXAMPLES = """examples:
  ladder verify                        every step, on the GPU if it can, else emulated
  ladder verify 00 --shape 512x512x768
  ladder bench 21 --shape 4k --shape 8k

exit codes: 0 success, 1 a kernel is wrong, 2 the command could not be carried out"""


def parse_shape(text: str) -> Shape:
    sides = [
        re.fullmatch(r"([0-9]+)(k?)", side.strip()) for side in re.split("[x×,]", text.lower())
    ]
    sizes = [int(side[1]) * (1024 if side[2] else 1) for side in sides if side]
    if len(sizes) != len(sides) or len(sizes) not in (1, 3):
        raise argparse.ArgumentTypeError(f"{text!r} is no shape. Write 8192, 8k or MxNxK")
    m, n, k = (sizes * 3)[:3]
    return m, n, k


def _chosen(args: argparse.Namespace) -> list[Step]:
    return list(dict.fromkeys(map(catalog.load, args.steps))) or catalog.steps()


def _list(args: argparse.Namespace) -> int:
    gpu = current_gpu()
    for step in _chosen(args):
        where = "this GPU" if step.runs_on(gpu) else "the emulator"
        gpus = " or ".join(target.gpus for target in step.targets)
        print(f"{step.name}  {step.title:<28}  for {gpus:<13}  runs here on {where}")
    return 0


def _build(args: argparse.Namespace) -> int:
    jobs = [(s, name, target) for s in _chosen(args) for name in s.kernels for target in s.targets]
    for step, name, target in tqdm(jobs, desc="Building", unit="kernel", leave=False):
        build = step.build(name, target)
        tqdm.write(
            f"{step.name} {name:<6} for {target.name}: {build.registers} registers, "
            f"{build.spill_bytes} bytes of spills"
        )
    print(f"The build cache is {cache_folder()}")
    return 0


def _verify(args: argparse.Namespace) -> int:
    jobs = [
        (s, shape) for s in _chosen(args) for shape in args.shape or [verification.DEFAULT_SHAPE]
    ]
    status = 0
    for step, shape in tqdm(jobs, desc="Verifying", unit="step", leave=False):
        try:
            tqdm.write(repr(step.verify(*shape, on=args.on, seed=args.seed, strict=args.strict)))
        except (VerificationError, KernelFault) as error:
            tqdm.write(f"{step.name} is WRONG. {error}")
            status = WRONG
    return status


def _bench(args: argparse.Namespace) -> int:
    from common.display.throughput import table

    if args.emulator:
        from ladder import emulator_speed

        steps = _chosen(args) if args.steps else catalog.steps()[:1]
        for line in emulator_speed.measure(steps, args.shape or emulator_speed.DEFAULT_SHAPES):
            print(line, flush=True)
        return 0

    steps, shapes = _chosen(args) if args.steps else [], args.shape or benchmark.DEFAULT_SHAPES
    _check_writable(args.out)
    with tqdm(total=len(shapes), desc="Timing", unit="shape", leave=False, delay=1) as bar:

        def keep(record: Record) -> None:
            record.save(args.out)
            bar.update()

        record = benchmark.bench(
            steps, shapes, protocol.QUICK if args.quick else protocol.STANDARD, keep
        )
    print(f"{table(record)}\nThe record is {args.out / record.file_name}")
    return 0


def _plot(args: argparse.Namespace) -> int:
    from ladder import show

    steps = _chosen(args)
    _check_writable(args.out)
    for top in steps if args.steps else [s for s in steps if all(s is not o.parent for o in steps)]:
        path = args.out / f"ladder-to-{top.name}.png"
        show.throughput(top).savefig(path, dpi=130)
        print(f"Wrote {path}")
    return 0


def _check_writable(folder: Path) -> None:
    """Before the work, so that its result is not lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(
            f"cannot write to {folder} ({error.strerror}). Choose another --out"
        ) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ladder",
        description="Build, verify and time NVFP4 matrix multiplications.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers, commands = parser.add_subparsers(required=True, metavar="command"), {}
    for name, run, summary in (
        ("list", _list, "show the steps, and where each runs on this machine"),
        ("build", _build, "compile the steps into the cache; needs no GPU"),
        ("verify", _verify, "check the steps' results against the reference"),
        ("bench", _bench, "time the steps beside cuBLAS, and save a record"),
        ("plot", _plot, "draw each ladder against cuBLAS"),
    ):
        commands[name] = subparsers.add_parser(name, help=summary, description=summary)
        commands[name].add_argument("steps", nargs="*", help="such as step21 or 21; default: all")
        commands[name].set_defaults(run=run)

    verify, bench, plot = (commands[name] for name in ("verify", "bench", "plot"))
    for command in (verify, bench):
        command.add_argument(
            "--shape", type=parse_shape, action="append", help="8k or MxNxK; may repeat"
        )
    for command in (bench, plot):
        command.add_argument(
            "--out",
            type=Path,
            default=records.results_folder(),
            help="the folder (default: %(default)s)",
        )
    verify.add_argument("--on", choices=["gpu", "emulator"], help="default: the GPU if it can")
    verify.add_argument(
        "--seed", type=int, default=0, help="of the data and the emulator's schedule"
    )
    verify.add_argument(
        "--strict", action="store_true", help="hold an emulated run to the ISA's letter"
    )
    bench.add_argument("--quick", action="store_true", help="three rounds with short rests")
    bench.add_argument(
        "--emulator", action="store_true", help="time the emulator beside torch.matmul"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="replace"
        )  # A terminal without × or ³ must not cost a result.
    args = _parser().parse_args(argv)
    try:
        status: int = args.run(args)
    except (VerificationError, ValueError, LookupError, RuntimeError, OSError) as error:
        print(f"ladder: {error}", file=sys.stderr)
        return WRONG if isinstance(error, VerificationError | KernelFault) else CANNOT_RUN
    except KeyboardInterrupt:
        print("ladder: interrupted", file=sys.stderr)
        return INTERRUPTED
    return status
