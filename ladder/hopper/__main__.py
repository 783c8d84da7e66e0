"""Take the Hopper measurements, or write the tables that quote them."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from common import files
from common.bench import records
from common.runtime.gpu import current_gpu
from common.runtime.targets import UnsupportedGPUError
from ladder import step24
from ladder.benchmark import (
    experts,
    judgement,
    layer,
    layer_fit,
    layer_trials,
    limit_trials,
    measurements,
    traffic,
)
from ladder.hopper import tables

_NAMES = [*measurements.MEASUREMENTS, *layer.MEASUREMENTS, "traffic", "host", "linear-host"]
_NAMES += ["limits", "choices", *(f"experts-{name}" for name in experts.MEASUREMENTS)]
_PAGES = ["README.md", "docs/hopper.md", "docs/layer.md", "docs/experts.md", "docs/limits.md"]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m ladder.hopper", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    taking = commands.add_parser("measure", help="on an H100 or H200")
    taking.add_argument("names", nargs="+", choices=_NAMES)
    taking.add_argument("--out", type=Path, default=records.results_folder())
    writing = commands.add_parser("tables", help="from the records in data/measured")
    writing.add_argument("files", nargs="*", type=Path, default=_PAGES)
    commands.add_parser("fit", help="the H100's rates for data/rates.toml, from its trials")
    commands.add_parser("fit-choices", help="rewrite data/choices.json, from its trials")
    args = parser.parse_args(argv)

    if args.command == "fit-choices":
        layer_fit.write(layer_trials.load())
        return
    if args.command == "fit":
        print("\n".join(f"{name} = {value}" for name, value in judgement.fit_h100().items()))
        return
    for item in args.names if args.command == "measure" else args.files:
        try:
            print(measure(item, args.out) if args.command == "measure" else write(Path(item)))
        except (OSError, ValueError, UnsupportedGPUError) as error:
            parser.exit(1, f"{item}: {error}\n")


def measure(name: str, folder: Path) -> str:
    step24.STEP.target_on(gpu := current_gpu())
    assert gpu
    if name == "host":
        shapes = (measurements.THIN[1], measurements.THIN[2], measurements.CUBES[1])
        return "\n".join(
            f"{shape}: {measurements.host_microseconds(shape):.1f} µs a call, and "
            f"{measurements.host_microseconds(shape, out=True):.1f} with `out`"
            for shape in shapes
        )
    if name == "linear-host":
        times = layer.host_microseconds((16, 4096, 4096)).items()
        return "\n".join(f"{arm}: {microseconds:.1f} µs a call" for arm, microseconds in times)
    if name in layer.MEASUREMENTS:
        path = layer.MEASUREMENTS[name].save(folder)
    elif name.startswith("experts-"):
        path = experts.save(name.removeprefix("experts-"), folder)
    elif name == "traffic":
        path = folder / traffic.SHIPPED.relative_to(records.SHIPPED)
        files.write_text(path, json.dumps(traffic.measure(gpu), indent=1) + "\n")
    elif name == "choices":
        layer_trials.measure(
            gpu, path := folder / layer_trials.SHIPPED.relative_to(records.SHIPPED)
        )
    elif name == "limits":
        path = folder / judgement.SHIPPED.relative_to(records.SHIPPED)
        judgement.save(limit_trials.measure(gpu), limit_trials.STEPS, path)
    else:
        path = measurements.MEASUREMENTS[name].take().save(folder, holds=name)
    return f"Saved {name} in {path}"


def write(path: Path) -> str:
    tables.write(path)
    return f"Wrote the tables of {path}"


if __name__ == "__main__":
    main()
