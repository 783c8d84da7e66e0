"""`ladder.nn.Experts`: its arithmetic from plain NVFP4 tensors, its state, and bad input."""

import copy

import pytest
import torch
from torch.nn import functional

import ladder
from ladder.experts import reference
from ladder.nn import Experts, standard_state_dict
from ladder.running.program import TooLargeError

E, H, INNER = 3, 48, 32


def parts(seed=0, intermediate=INNER):
    torch.manual_seed(seed)
    gate_up = [ladder.quantize(torch.randn(2 * intermediate, H) * (1 + e) / 10) for e in range(E)]
    down = [ladder.quantize(torch.randn(H, intermediate) / (5 + e)) for e in range(E)]
    return gate_up, down, torch.randn(E, 2 * intermediate).bfloat16(), torch.randn(E, H).bfloat16()


def call(tokens=3, device="cpu", seed=0):
    return reference.random_call(tokens, (E, 2, H), device, seed=seed)


@pytest.mark.parametrize("portable", [False, True])
def test_it_computes_the_block_of_the_tensors_that_it_was_given(portable, device):
    gate_up, down, first_bias, second_bias = given = parts()
    x, index, factors = call()
    expected = torch.zeros(x.shape, dtype=torch.float64)
    for token, choice in torch.ones_like(index).nonzero().tolist():
        e = index[token, choice]
        gate, up = (gate_up[e].dequantize(torch.float64) @ x[token].double() + first_bias[e]).chunk(
            2
        )
        z = down[e].dequantize(torch.float64) @ (functional.silu(gate) * up) + second_bias[e]
        expected[token] += factors[token, choice] * z
    experts = Experts.from_weights(*given, portable=portable).to(device)
    y = experts(*(part[None].to(device) for part in (x, index, factors)))
    assert y.shape == (1, *x.shape) and reference.worst_error(y[0].cpu(), expected) < 0.008


def test_no_tokens_and_no_choices():
    experts, (x, index, factors) = Experts.from_weights(*parts()), call()
    assert experts(x[:0], index[:0], factors[:0]).shape == (0, H)
    assert torch.equal(experts(x, index[:, :0], factors[:, :0]), torch.zeros_like(x))


def test_a_gate_and_its_up_keep_their_own_tensor_scales():
    pairs = [tuple(ladder.quantize(torch.randn(INNER, H) * size) for size in (1, 9))] * E
    experts = Experts.from_weights(pairs, down := parts()[1])
    for found, given in zip(experts.quantized_weights(1), (*pairs[1], down[1]), strict=True):
        assert torch.equal(found.dequantize(), given.dequantize())


@pytest.mark.parametrize("form", [torch.nn.Module.state_dict, standard_state_dict])
def test_either_form_of_its_state_loads_in_place(form):
    source, target = Experts.from_weights(*parts()), Experts(E, H, INNER, bias=True)
    address = target.down_panels.data_ptr()
    target.load_state_dict(form(source))
    assert target.down_panels.data_ptr() == address
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
    empty = Experts(E, H, INNER, bias=True, device="meta")
    empty.load_state_dict(form(source), assign=True)
    torch.testing.assert_close(empty.state_dict(), source.state_dict(), rtol=0, atol=0)


def test_a_state_that_does_not_fit_changes_nothing():
    target = Experts.from_weights(*parts())
    before, other = copy.deepcopy(target.state_dict()), Experts.from_weights(*parts(1))
    standard, damaged = standard_state_dict(other), copy.deepcopy(other.state_dict())
    del standard["2.up_proj.weight"]
    damaged["down_panels"][0, 0, 0, -1] = 0x7F
    for state, words in (
        (Experts.from_weights(*parts(1, 16)).state_dict(), r"sizes are \[48, 16\]"),
        (standard, "2.up_proj.weight is missing"),
        (damaged, "block scale that is NaN"),
        (other.state_dict() | {"down_scales": other.down_scales.half()}, "must be torch.float32"),
    ):
        with pytest.raises(RuntimeError, match=words):
            target.load_state_dict(state)
        torch.testing.assert_close(target.state_dict(), before, rtol=0, atol=0)


def test_it_follows_its_models_type_and_autocast(by_reference):
    experts, (x, index, factors) = Experts.from_weights(*parts()), call()
    wanted, scales = experts(x, index, factors), experts.down_scales.clone()
    assert copy.deepcopy(experts).half()(x.half(), index, factors).dtype == torch.float16
    assert torch.equal(experts.float()(x.float(), index, factors), wanted.float())
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(experts(x.float(), index, factors), wanted)
    assert torch.equal(experts.bfloat16().down_scales, scales)


def test_bad_calls_get_one_clear_error():
    experts, (x, index, factors) = Experts.from_weights(*parts()), call()
    for arguments, error, words in (
        ((x.float(), index, factors), TypeError, "bfloat16"),
        ((x, factors, index), TypeError, "top_k_index must be"),
        ((x, index, index), TypeError, "top_k_weights must be"),
        ((x[:, :32], index, factors), ValueError, r"\[tokens, 48\]"),
        ((x, index[:2], factors[:2]), ValueError, r"top_k_index is \[2, 2\]"),
        ((x, index, factors[:, :1]), ValueError, r"top_k_weights is \[3, 1\]"),
        ((x, index.to("meta"), factors), ValueError, "top_k_index on meta"),
    ):
        with pytest.raises(error, match=words):
            experts(*arguments)
    experts.down_scales = experts.down_scales.half()
    with pytest.raises(ValueError, match="down_scales of these experts"):
        experts(x, index, factors)


def test_bad_weights_get_one_clear_error():
    gate_up, down, *_ = parts()
    for arguments, error, words in (
        ((gate_up[:2], down), ValueError, "gate_up has 2 experts and down has 3"),
        (([], []), ValueError, "at least one"),
        ((down, down), ValueError, r"gate_up\[0\] is \[48, 32\]"),
        (([torch.ones(64, 48)] * E, down), TypeError, "ladder.quantize"),
        ((gate_up[0], down[0]), TypeError, "must be lists"),
        ((gate_up, down, torch.ones(E, INNER)), ValueError, r"shape \[3, 64\]"),
        ((gate_up * 400, down * 400), ValueError, "1 to 1024"),
    ):
        with pytest.raises(error, match=words):
            Experts.from_weights(*arguments)
    with pytest.raises(ValueError, match="gelu_tanh"):
        Experts.from_weights(gate_up, down, activation="relu")


def test_a_large_call_is_kept_from_the_emulator():
    with pytest.raises(TooLargeError, match="emulating these experts"):
        Experts(2, 2048, 2048)(*reference.random_call(8192, (2, 2, 2048)))


def test_it_compiles_whole_and_refuses_a_gradient(by_reference):
    experts, given = Experts.from_weights(*parts()), call()
    compiled = torch.compile(experts, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*given), experts(*given))
    with torch.enable_grad(), pytest.raises(RuntimeError, match="no gradient"):
        experts(given.x.requires_grad_(), *given[1:]).sum().backward()


@pytest.mark.parametrize("tokens", [5, 100, 1000])
def test_one_graph_serves_any_routing_with_the_same_bits(tokens, hopper):
    experts = Experts.from_weights(*parts()).to(hopper)
    inputs, graph = call(tokens, hopper), torch.cuda.CUDAGraph()
    experts(*inputs)
    with torch.cuda.graph(graph):
        y = experts(*inputs)
    for index in (call(tokens, hopper, seed=1).index, torch.full_like(inputs.index, 2)):
        inputs.index.copy_(index)
        graph.replay()
        assert (
            reference.worst_error(y, reference.reference(inputs, experts.packed_weights())) < 0.008
        )
        assert torch.equal(y, experts(*inputs))
