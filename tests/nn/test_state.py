"""However a layer's tensors are loaded, moved or replaced, its kernel reads the new ones."""

import itertools
import math

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.fx.experimental.proxy_tensor import make_fx

import ladder
from ladder.layer.reference import reference
from ladder.nn import Linear, standard_state_dict

N, K = 20, 48
X = torch.randn(4, K, generator=torch.Generator().manual_seed(7)).bfloat16()
each_form = pytest.mark.parametrize("kind", [None, "nvfp4"])


def layer(seed, kind=None, input_scale=None):
    torch.manual_seed(seed)
    weight = ladder.quantize(torch.randn(N, K) * (1 + seed))
    return Linear.from_weight(weight, torch.randn(N).bfloat16(), kind, input_scale)


def same(a, b):
    first, second = standard_state_dict(a), standard_state_dict(b)
    return first.keys() == second.keys() and all(
        torch.equal(first[key].float(), second[key].float()) for key in first
    )


@each_form
def test_the_state_dict_is_the_layers_own_memory(kind):
    made = layer(1, kind, 0.01)
    held = dict(made.named_buffers()) | dict(made.named_parameters())
    state = made.state_dict()
    assert {k: v.data_ptr() for k, v in state.items()} == {k: v.data_ptr() for k, v in held.items()}


@each_form
@pytest.mark.parametrize("saved_as", [None, "nvfp4", "standard"])
@pytest.mark.parametrize("assign", [False, True])
def test_parts_may_come_one_at_a_time_in_any_order_and_form(kind, saved_as, assign):
    saved = layer(1, "nvfp4" if saved_as == "nvfp4" else None, 0.01)
    state = standard_state_dict(saved) if saved_as == "standard" else saved.state_dict()
    for keys in (sorted(state), sorted(state, reverse=True)):
        into = Linear(K, N, device="meta", activations=kind) if assign else layer(2, kind)
        addresses = [buffer.data_ptr() for buffer in into.buffers()]
        for key in keys:
            result = into.load_state_dict({key: state[key]}, strict=False, assign=assign)
            assert result.missing_keys and not result.unexpected_keys
        assert same(into, saved)
        assert assign or {*addresses} < {buffer.data_ptr() for buffer in into.buffers()}
    assert not any(layer(2, kind).load_state_dict(state))


@each_form
@pytest.mark.filterwarnings("ignore:torch.distributed")
def test_writers_that_go_round_load_state_dict(kind, tmp_path):
    saved, into = layer(1, kind, 0.01), layer(2, kind, 0.02)
    wanted = saved(X)
    assert (wanted - reference(X, saved.quantized_weight(), saved.bias, kind, 0.01)).abs().max() < 1
    assert not torch.equal(into(X), wanted)
    assert torch.equal(torch.func.functional_call(into, saved.state_dict(), X), wanted)
    dcp.save(saved.state_dict(), checkpoint_id=tmp_path, no_dist=True)
    dcp.load(into.state_dict(), checkpoint_id=tmp_path, no_dist=True)
    assert torch.equal(into(X), wanted)


def test_buffers_that_the_kernel_would_not_read_or_misread_are_refused():
    into = layer(2)
    into(X)
    for state in (standard_state_dict(layer(1)), layer(1, "nvfp4").state_dict()):
        with pytest.raises(AttributeError, match="load_state_dict converts"):
            torch.func.functional_call(into, state, X)
    for change in (
        {"weight_scale_2": into.weight_scale_2.bfloat16()},
        {"weight_scale_2": into.weight_scale_2.to("meta")},
        {"weight_panels": into.weight_panels[..., :-1]},
    ):
        with pytest.raises(ValueError, match="must keep their shapes and types"):
            torch.func.functional_call(into, change, X)
    assert same(into, layer(2))


@each_form
@pytest.mark.parametrize("value", [0.0, -1.0, math.nan])
def test_a_bad_tensor_scale_is_refused_and_changes_nothing(kind, value):
    into, bad = layer(2, kind), {"weight_scale_2": torch.tensor(value)}
    for state in (layer(1, kind).state_dict(), standard_state_dict(layer(1)), {}):
        with pytest.raises(RuntimeError, match=r"tensor.scale"):
            into.load_state_dict({**state, **bad}, strict=False)
    assert same(into, layer(2))


@each_form
def test_a_nan_block_scale_is_refused(kind):
    state = layer(1, kind).state_dict()
    state["weight_atoms" if kind else "weight_panels"][0, 0, 0 if kind else 2048] = 0x7F
    with pytest.raises(RuntimeError, match=r"block scale \[0, 0\] is nan"):
        layer(2, kind).load_state_dict(state)


@pytest.mark.parametrize("idle", [0.0, math.inf])
def test_an_idle_experts_input_scale_means_none(idle):
    into = layer(2, "nvfp4", 0.01)
    into.load_state_dict(layer(1).state_dict() | {"input_scale": torch.tensor(idle)})
    assert into.input_scale is None and layer(1, None, idle).input_scale is None


@each_form
def test_load_checkpoint_reads_both_forms(kind, tmp_path):
    saved = layer(1, kind, 0.25)
    for state in (saved.state_dict(), standard_state_dict(saved)):
        save_file({f"fc.{key}": v for key, v in state.items()}, tmp_path / "model.safetensors")
        assert same(Linear.from_checkpoint(ladder.load_checkpoint(tmp_path), "fc"), saved)


def test_a_layer_made_in_inference_mode_or_under_a_default_device_can_be_loaded():
    with torch.inference_mode():
        made = layer(2)
    made.load_state_dict(layer(1).state_dict())
    with torch.device("meta"):
        empty = Linear(K, N)
    empty.to_empty(device="cpu").load_state_dict(layer(1).state_dict())
    assert same(made, layer(1)) and same(empty, layer(1))


@each_form
@pytest.mark.parametrize("offload_buffers", [False, True])
def test_accelerate_offloads_it(kind, offload_buffers, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    model = torch.nn.Sequential(layer(1, kind, 0.01))
    wanted = model(X)
    accelerate.disk_offload(model, tmp_path, "cpu", offload_buffers)
    assert model[0].weight_scale_2.is_meta == offload_buffers
    assert torch.equal(model(X), wanted) and torch.equal(model(X), wanted)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_and_fp32(dtype, by_reference):
    plain, x = torch.nn.Linear(K, N), X.float()
    made, weight = Linear.from_linear(plain), ladder.quantize(plain.weight)
    wanted = reference(x, weight, plain.bias).float()
    with torch.autocast("cpu", dtype):
        results = [made(x), ladder.linear(x, weight, plain.bias)]
    for y, kind in zip([*results, made(x)], [dtype, dtype, torch.float32], strict=True):
        assert y.dtype == kind
        torch.testing.assert_close(y.float(), wanted, atol=0.02, rtol=0)


def test_the_weight_describes_itself_and_has_no_values():
    made = Linear.from_linear(torch.nn.Linear(K, N, bias=False)).half()
    assert (made.weight.dtype, made.weight.shape) == (torch.float16, (N, K))
    assert made.to("meta").weight.is_meta
    for use in (lambda w: X @ w.T, lambda w: w.data.zero_(), torch.nn.init.ones_):
        with pytest.raises(RuntimeError, match="`skip`"):
            use(layer(1).weight)


class User(torch.nn.Module):
    def __init__(self, use):
        super().__init__()
        self.layer, self.use = layer(1), use

    def forward(self, x):
        return self.use(x, self.layer.weight)


def across_a_break(x, weight):
    torch._dynamo.graph_break()
    return x.to(weight.dtype) * weight.size(0)


@pytest.mark.parametrize(
    "trace",
    [lambda m: torch.compile(m, backend="eager"), lambda m: torch.export.export(m, (X,)).module()],
)
def test_so_does_it_in_compiled_code(trace):
    torch.compiler.reset()
    assert torch.equal(trace(User(across_a_break))(X), X * N)
    for use in (lambda x, weight: x @ weight.T, torch.nn.functional.linear):
        with pytest.raises(RuntimeError, match="`skip`"):
            trace(User(use))(X)


def test_type_converts_only_the_bias():
    for made in (Linear.from_linear(torch.nn.Linear(K, N)), ladder.nn.Experts(2, 16, 16, True)):
        before = [each.clone() for each in made.buffers()]
        assert made.type(torch.float16).dtype == next(made.parameters()).dtype == torch.float16
        torch.testing.assert_close([*made.buffers()], before, rtol=0, atol=0)


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "pre_dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "jit": lambda f, x: torch.jit.trace(f, x, check_trace=False),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_holds_the_kernel(tracer, device):
    x, weight = X.to(device), layer(1).quantized_weight().to(device)
    a, modules = ladder.quantize(x), [layer(1, kind).to(device) for kind in (None, "nvfp4")]

    def functions(x):
        return ladder.linear(x, weight) + ladder.gemm(a, weight, dtype=x.dtype)

    for function in itertools.chain(modules, [functions]):
        traced = TRACERS[tracer](function, x)
        a.tensor_scale *= 2
        assert torch.equal(traced(2 * x), function(2 * x))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_launch_that_is_no_operator_refuses_to_be_traced(tracer):
    a = ladder.quantize(X)
    a.repacked_scales()
    with pytest.raises(RuntimeError, match="would miss"):
        TRACERS[tracer](lambda x: x[:, :4] + ladder.load(0)(a, a), X)


@pytest.mark.full
@each_form
def test_an_exported_program_holds_the_kernel(kind):
    made = layer(1, kind)
    assert torch.equal(torch.export.export(made, (X,)).module()(2 * X), made(2 * X))


@pytest.mark.parametrize("size", [1e-4, 1e4])
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_token_that_is_no_number_leaves_the_others_as_they_were(size, poison, device):
    weight, x = layer(1).quantized_weight().to(device), (X * size).to(device)
    x[0] = 0
    wanted = ladder.linear(x, weight, activations="nvfp4")
    x[0, 3] = poison
    y = ladder.linear(x, weight, activations="nvfp4")
    assert torch.equal(y[1:], wanted[1:]) and not y[0].isfinite().any()


@pytest.mark.parametrize("value", [0.0, -1.0, math.inf])
def test_an_input_scale_of_no_use_is_refused_or_shows(value, device):
    made = layer(1, "nvfp4", 1.0).to(device)
    made.input_scale.fill_(value)
    assert made(X.to(device)).isnan().all()
    with pytest.raises(ValueError, match="tensor_scale"):
        ladder.linear(
            X, layer(1).quantized_weight(), None, "nvfp4", input_scale=torch.tensor(value)
        )
