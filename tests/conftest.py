import pytest

import ladder
from common.runtime.gpu import current_gpu


@pytest.fixture(params=ladder.steps(), ids=lambda step: step.name, scope="module")
def step(request):
    """Its scope keeps a step's tests together, so that the emulator decodes its PTX once."""
    return request.param


@pytest.fixture
def device(step):
    """Where a user would run this step: on the GPU if it can, and else in the emulator."""
    return "cuda" if step.runs_on(current_gpu()) else "cpu"


@pytest.fixture
def gpu(step):
    if not step.runs_on(current_gpu()):
        pytest.skip(f"needs a GPU: {step.targets[0].gpus}")
    return current_gpu()
