import pytest
import torch

from ladder.layer import eager, packing
from ladder.layer.reference import reference
from tests.layer.conftest import device, hopper  # noqa: F401


@pytest.fixture
def by_reference(monkeypatch):
    """Multiply the buffers that a kernel would be given in torch, where emulating is too slow."""

    def packed(x, weight, bias, fp8, portable=False):
        codes, scales = packing.unpack(weight)
        weight = packing.NVFP4Tensor(codes, scales, weight.tensor_scale)
        return reference(x, weight, bias, "fp8" if fp8 else None).to(x.dtype)

    def nvfp4(x, weight, bias, scale):
        return reference(x, weight, bias, "nvfp4", scale).to(x.dtype)

    monkeypatch.setattr(eager, "packed_linear", packed)
    monkeypatch.setattr(eager, "nvfp4_linear", nvfp4)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield
