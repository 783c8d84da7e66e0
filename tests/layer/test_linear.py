"""`ladder.linear`, its operators and `ladder.nn.Linear`, as a model meets them."""

import copy
import warnings

import pytest
import torch
from safetensors.torch import load_file, save_file

import ladder
from common.nvfp4.cases import exact_case
from common.paths import DATA
from common.runtime import gpu as runtime
from ladder import dispatch
from ladder.layer import checks, choice, operators, packing
from ladder.layer.reference import reference

N, K = 20, 48
KINDS = [None, "fp8", "nvfp4"]


@pytest.fixture
def operands(device):
    generator = torch.Generator().manual_seed(0)
    x, bias = (torch.randint(-8, 9, size, generator=generator) for size in ((2, 3, K), (N,)))
    weight = exact_case(0, N, K, device=device).b
    return x.to(device, torch.bfloat16), weight, bias.to(device, torch.bfloat16)


def assert_close(y, expected):
    assert y.shape == expected.shape
    assert (y - expected).norm() < 0.006 * expected.norm()


@pytest.mark.parametrize("activations", KINDS)
def test_any_leading_shape_with_a_bias(operands, activations):
    x, weight, bias = operands
    for each in (x, x.transpose(0, 1), x[0, 0], x + 1):  # On a GPU, the last reuses a plan.
        y = ladder.linear(each, weight, bias, activations)
        assert (y.dtype, y.is_contiguous()) == (x.dtype, True)
        assert_close(y, reference(each, weight, bias, activations))


@pytest.mark.parametrize("dtype", checks.DTYPES)
def test_a_plan_of_two_launches_follows_new_tensors(dtype, hopper):
    m, n, k = 200, 5110, 17408
    assert choice.best_tiling((m, n, k), 132).sharing((m, n, k), 132).shared_tiles
    weights = [exact_case(0, n, k, seed, hopper).b for seed in range(3)]
    inputs = [torch.randint(-8, 9, (m, k), device=hopper).to(dtype) for _ in weights]
    bias = torch.randint(-8, 9, (n,), device=hopper).to(dtype)
    results = [ladder.linear(x, weight, bias) for x, weight in zip(inputs, weights, strict=True)]
    for x, weight, y in zip(inputs, weights, results, strict=True):
        assert torch.equal(y, reference(x, weight, bias).to(dtype))


@pytest.mark.full
def test_one_token_by_many_rows_is_not_taken_for_an_endless_loop():
    x, weight = torch.ones(1, 16).bfloat16(), exact_case(0, 32768, 16).b
    assert ladder.linear(x, weight).equal((x.float() @ weight.dequantize().T).bfloat16())


def test_a_calibrated_scale_is_used(operands):
    x, weight, _ = operands
    y = ladder.linear(x, weight, activations="nvfp4", input_scale=1e-3)  # It clips at 2.7.
    assert_close(y, reference(x, weight, None, "nvfp4", 1e-3))


@pytest.mark.parametrize("activations", KINDS)
def test_empty_sides(operands, activations):
    x, weight, bias = operands
    assert ladder.linear(x[:0], weight, bias, activations).shape == (0, 3, N)
    no_k = ladder.quantize(x.new_zeros(N, 0))
    assert torch.equal(ladder.linear(x[..., :0], no_k, bias, activations), bias.expand(2, 3, N))


@pytest.mark.parametrize("activations", KINDS)
def test_what_is_no_number_shows_in_its_token_alone(operands, activations):
    x, weight, _ = operands
    x[0, 1, 17], x[1, 2, 40] = torch.nan, torch.inf
    finite = ladder.linear(x, weight, activations=activations).isfinite().flatten(0, 1)
    assert finite.sum(dim=1).tolist() == [N, 0, N, N, N, 0]


def test_edits_to_the_weights_are_seen(operands):
    x, weight, _ = operands
    before = ladder.linear(x, weight)
    weight.codes.bitwise_xor_(0x88)
    assert torch.equal(ladder.linear(x, weight), -before)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.ones(2, K)}, TypeError, "x must be a torch.float16 or torch.bfloat16"),
        ({"x": torch.ones(2, 32).half()}, ValueError, r"K differs.*\[\.\.\., 48\]"),
        ({"x": torch.ones(2, K, device="meta").half()}, ValueError, "x is on meta"),
        ({"weight": torch.ones(N, K)}, TypeError, "Call ladder.quantize"),
        ({"bias": torch.ones(N)}, TypeError, "bias must be a torch.float16"),
        ({"bias": torch.ones(1, N).half()}, ValueError, r"bias must have shape \[20\]"),
        ({"activations": "int8"}, ValueError, "activations is 'int8'"),
        ({"activations": "fp8", "portable": True}, ValueError, "portable kernel keeps the 16 bits"),
        ({"input_scale": 1.0}, ValueError, 'Pass activations="nvfp4"'),
        ({"input_scale": -1.0, "activations": "nvfp4"}, ValueError, "neither negative nor NaN"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        ladder.linear(**{"x": torch.ones(2, K).half(), "weight": exact_case(0, N, K).b, **change})


@pytest.mark.parametrize(
    ("capability", "activations", "message"),
    [
        ((10, 3), "fp8", "for FP8 activations are for H100 or H200, and.*can run activations=None"),
        ((8, 0), "nvfp4", "for NVFP4 activations are for H100.*B200.*can run activations=None"),
        ((7, 5), None, "no kernel for any kind of activation.*The emulator runs them"),
    ],
)
def test_a_gpu_says_which_kind_it_can_run(monkeypatch, capability, activations, message):
    monkeypatch.setattr(runtime, "gpu_at", lambda index: runtime.Gpu(0, "A GPU", capability, 9, 9))
    with pytest.raises(ladder.UnsupportedGPUError, match=message):
        checks.gpu_for(torch.device("cuda", 0), activations)


def test_a_gradient_is_refused_when_it_is_asked_for(operands):
    x, weight, bias = operands
    y = ladder.linear(x.requires_grad_(), weight, bias)
    with pytest.raises(RuntimeError, match="has no gradient"):
        y.sum().backward()


@pytest.mark.full
def test_opcheck(operands):
    x, weight, bias = operands
    a = ladder.quantize(x[0])
    for operator, args in (
        (operators.linear, (x, *weight.parts(), bias, None, None)),
        (operators.packed_linear, (x, *packing.kept_with(weight)[:3], None, False)),
        (dispatch.gemm_operator, (*a.parts(), *weight.parts(), torch.float16)),
    ):
        assert set(torch.library.opcheck(operator, args).values()) == {"SUCCESS"}


@pytest.mark.full
def test_compiling_makes_one_graph_and_no_warning(operands, device):
    x, weight, bias = operands
    a = ladder.quantize(x[0])
    layers = [ladder.nn.Linear.from_weight(weight, bias, kind, 0.01) for kind in KINDS]

    def model(x):
        rounded = ladder.linear(x, weight, activations="nvfp4", input_scale=0.01)
        results = [ladder.linear(x + 1, weight, bias), rounded, ladder.gemm(a, weight)]
        return [*results, *(layer(x) for layer in layers)]

    compiled = torch.compile(
        model, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert all(map(torch.equal, compiled(x), model(x)))


@pytest.mark.parametrize("activations", KINDS)
def test_a_graph_sees_new_inputs_and_new_weights(operands, activations, hopper):
    x, weight, bias = operands
    layer = ladder.nn.Linear(K, N, device=hopper, activations=activations)
    layer(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = layer(x)
    layer.load_state_dict(ladder.nn.Linear.from_weight(weight, bias).state_dict())
    x *= 3
    graph.replay()
    assert_close(y, reference(x, weight, bias, activations))


@pytest.mark.parametrize("activations", [None, "nvfp4"])
def test_a_module_is_saved_as_a_checkpoint_and_loaded_again(operands, activations, tmp_path):
    x, weight, bias = operands
    layer = ladder.nn.Linear.from_weight(weight, bias, activations, input_scale=0.01)
    save_file(torch.nn.Sequential(layer).state_dict(), path := tmp_path / "model.safetensors")

    filled = torch.nn.Sequential(ladder.nn.Linear(K, N, device=x.device, activations=activations))
    filled.load_state_dict(load_file(path))
    assigned = torch.nn.Sequential(ladder.nn.Linear(K, N, device="meta", activations=activations))
    assigned.load_state_dict(load_file(path), assign=True)
    read = ladder.nn.Linear.from_checkpoint(ladder.load_checkpoint(path), "0", activations)
    y = layer(x)
    assert_close(y, reference(x, weight, bias, activations, 0.01 if activations else None))
    for other in (filled, assigned, read, copy.deepcopy(layer)):
        assert torch.equal(other.to(x.device)(x), y)


def test_a_state_dict_that_does_not_fit_is_refused_and_changes_nothing():
    layer = ladder.nn.Linear.from_weight(weight := exact_case(0, N, K).b)
    with pytest.raises(RuntimeError, match=r"its shape is \[20, 32\], and the layer's is \[20, 48"):
        layer.load_state_dict(ladder.nn.Linear(32, N, bias=False).state_dict())
    with pytest.raises(RuntimeError, match=r"Missing key.*weight_scale"):
        layer.load_state_dict(torch.nn.Linear(K, N, bias=False).state_dict())
    assert torch.equal(layer.quantized_weight().dequantize(), weight.dequantize())


def test_to_converts_the_bias_and_spares_the_scales():
    plain = torch.nn.Linear(128, 64)
    layer = ladder.nn.Linear.from_linear(plain).to(torch.bfloat16)
    assert layer.bias.dtype == torch.bfloat16
    values = layer.quantized_weight().dequantize()
    assert torch.equal(values, ladder.quantize(plain.weight).dequantize())
    assert sum(buffer.nbytes for buffer in layer.buffers()) < 0.58 * plain.weight.numel()
    assert layer.to("meta")(torch.empty(5, 128, device="meta").bfloat16()).shape == (5, 64)


def test_a_real_checkpoint_gives_its_input_scale():
    checkpoint = ladder.load_checkpoint(path := DATA / "smollm2-nvfp4.safetensors")
    (name,) = checkpoint
    layer = ladder.nn.Linear.from_checkpoint(checkpoint, name, "nvfp4")
    assert layer.input_scale == load_file(path)[f"{name}.input_scale"]


def test_replace_linears_swaps_all_or_none():
    model = torch.nn.ModuleDict({"a": torch.nn.Linear(32, 24), "b": torch.nn.Linear(24, 8)})
    with pytest.raises(ValueError, match="layer b: K is 24"):
        ladder.nn.replace_linears(model)
    assert type(model.a) is torch.nn.Linear
    assert ladder.nn.replace_linears(model, "fp8", skip=["b"]) == ["a"]
    assert model.a.activations == "fp8"
