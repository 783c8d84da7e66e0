"""Format 1 of `ladder.nn.Linear`'s state_dict loads whole. That release's code wrote the files."""

import pytest
import torch
from safetensors.torch import load_file

import ladder
from ladder.nn import Linear, standard_state_dict
from tests.released.test_files import FORMAT_1

STATE = load_file(FORMAT_1 / "layers.safetensors")


def empty(kind):
    sizes = [(48, 80, True), (80, 32, False), (32, 20, True)]
    return torch.nn.Sequential(*(Linear(*each, activations=kind) for each in sizes))


def is_whole(model):
    state = standard_state_dict(model)
    return state.keys() == STATE.keys() and all(
        state[key].dtype == part.dtype and torch.equal(state[key].float(), part.float())
        for key, part in STATE.items()
    )


@pytest.mark.parametrize("kind", [None, "nvfp4"])
def test_at_once_and_in_shards_of_one_tensor(kind):
    at_once, in_shards = empty(kind), empty(kind)
    at_once.load_state_dict(STATE)
    for key, part in STATE.items():
        in_shards.load_state_dict({key: part}, strict=False)
    assert is_whole(at_once) and is_whole(in_shards)


def test_as_a_checkpoint():
    checkpoint = ladder.load_checkpoint(FORMAT_1 / "layers.safetensors")
    assert is_whole(torch.nn.Sequential(*(Linear.from_checkpoint(checkpoint, n) for n in "012")))


def test_as_a_pickled_model():
    model = torch.load(FORMAT_1 / "layers.pickle", weights_only=False)
    assert is_whole(model) and [each.activations for each in model] == [None, "fp8", "nvfp4"]
    assert model[0](torch.zeros(1, 48).bfloat16()).equal(STATE["0.bias"][None])
