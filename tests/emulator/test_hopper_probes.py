"""The emulator against real silicon: recorded outputs, or with --on-gpu, this machine's GPU."""

from pathlib import Path

import numpy as np
import pytest

from common.runtime.tensor_map import check_tiled
from tests.emulator.probes import PROBES
from tests.emulator.probes.copies import MAPS, driver_verdicts

RECORDED = np.load(Path(__file__).parent / "probes" / "hopper.npz")


@pytest.fixture
def live(request):
    return request.config.getoption("--on-gpu")


@pytest.mark.parametrize("name", PROBES)
def test_bit_equal_to_hopper(name, live):
    probe = PROBES[name]
    hardware = probe.on_gpu() if live else RECORDED[name]
    np.testing.assert_array_equal(probe.emulated(strict=True), hardware)


def test_only_the_probe_that_should_write_nothing_came_back_empty():
    empty = {name for name in PROBES if not RECORDED[name].any()}
    assert empty == {"TMA store wholly outside"}


def test_refuses_the_tensor_maps_that_the_driver_refuses(live):
    def accepted(offset, size, **fields):
        try:
            check_tiled(4096 + offset, 8 * size, **fields)
        except ValueError:
            return False
        return True

    verdicts = driver_verdicts() if live else RECORDED["driver verdicts"]
    assert [accepted(**described) for described in MAPS] == verdicts.tolist()
