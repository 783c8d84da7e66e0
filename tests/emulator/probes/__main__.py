"""Run every probe on this machine's Hopper GPU, and save the outputs."""

import sys

import numpy as np

from common.runtime.gpu import current_gpu
from tests.emulator.probes import PROBES
from tests.emulator.probes.copies import driver_verdicts

outputs = {name: probe.on_gpu() for name, probe in PROBES.items()}
np.savez_compressed(
    sys.argv[1], **outputs, **{"driver verdicts": driver_verdicts(), "gpu": current_gpu().name}
)
print(f"Recorded {len(outputs)} probes on {current_gpu()}")
