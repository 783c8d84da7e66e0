import pytest

from common.runtime.gpu import current_gpu
from common.runtime.targets import SM90


@pytest.fixture
def device():
    """A Hopper GPU if there is one, and else the emulator."""
    return "cuda" if getattr(current_gpu(), "target", None) == SM90 else "cpu"


@pytest.fixture
def hopper(device):
    if device != "cuda":
        pytest.skip(f"needs a GPU: {SM90.gpus}")
    return device
