import pytest
import torch

from ladder.experts import block, reference
from tests.layer.conftest import device, hopper  # noqa: F401


@pytest.fixture
def by_reference(monkeypatch):
    """Compute from the buffers that the kernels would be given, where emulating is too slow."""

    def experts(call, held, portable=False):
        return reference.reference(call, held).to(call.x.dtype)

    monkeypatch.setattr(block, "experts", experts)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield
