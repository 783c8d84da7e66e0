"""Small kernels for everything that Hopper shares with Blackwell, to compare bit for bit.

`hopper.npz` holds what a real GPU returned. After adding a probe, record it again on a Hopper GPU:

    python -m tests.emulator.probes tests/emulator/probes/hopper.npz
"""

from tests.emulator.probes import copies, matrices, scalars, sync

PROBES = {
    probe.name: probe for family in (scalars, sync, matrices, copies) for probe in family.PROBES
}
