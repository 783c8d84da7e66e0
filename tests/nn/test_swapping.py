"""After `replace_linears` a model computes what it did, and it says what it left."""

import types
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from ladder.nn import Linear, replace_linears

pytestmark = [
    pytest.mark.usefixtures("by_reference"),
    pytest.mark.filterwarnings("error::UserWarning"),
]
X = torch.randn(2, 4, 64, generator=torch.Generator().manual_seed(7))


def mlp(seed=0, last=nn.Linear):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), last(64, 32)).eval()


def near(got, wanted):
    """Quantising two layers costs about 0.13."""
    return (got - wanted).norm() < 0.2 * wanted.norm()


def test_hooks_carry_over_and_can_still_be_removed():
    model = mlp()
    plain = model(X)
    handles = [
        model[0].register_forward_pre_hook(lambda _, args, kw: ((-args[0],), kw), with_kwargs=True),
        model[2].register_forward_hook(lambda layer, inputs, y: 8 * y),
    ]
    hooked = model(X)
    assert replace_linears(model) == ["0", "2"] and near(model(X), hooked)
    for handle in handles:
        handle.remove()
    assert near(model(X), plain) and not model[0].training


def test_the_original_shares_no_later_hook():
    original, seen = (model := mlp())[0], []
    made = Linear.from_linear(original)
    replace_linears(model)
    original.register_forward_hook(lambda *_: seen.append(1))
    made(X), model(X), original(X)
    assert seen == [1]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: prune.l1_unstructured(prune.l1_unstructured(layer, "bias", 9), "weight", 0.5),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
    ],
)
def test_weights_that_are_computed_are_quantised_as_they_are_now(wrap):
    trained, fresh = mlp(1), mlp(2)
    wrap(trained[2]), wrap(fresh[2])
    fresh.load_state_dict(trained.state_dict())
    assert replace_linears(fresh) == ["0", "2"] and near(fresh(X), trained(X))


class Plain(nn.Linear):
    def forward(self, x):
        return x @ self.weight.T + self.bias


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Clamped(nn.Linear):
    def forward(self, x):
        return super().forward(x.clamp(-50, 50))


class Adapted(nn.Linear):
    def __init__(self, k, n):
        super().__init__(k, n)
        self.adapter = nn.Parameter(torch.zeros(k, n))

    def forward(self, x):
        return super().forward(x) + x @ self.adapter


class Conv1D(nn.Module):
    def __init__(self, k, n):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(k, n)), nn.Parameter(torch.randn(n))

    def forward(self, x):
        return x @ self.weight + self.bias


def patched(k, n):
    plain = (layer := nn.Linear(k, n)).forward
    layer.forward = lambda x: plain(x) + 3
    return layer


def watched(k, n):
    (layer := nn.Linear(k, n)).register_forward_hook(lambda self, x, y: y / self.weight.norm())
    return layer


@pytest.mark.parametrize("last", [Plain, Conv1D, type("Unchanged", (nn.Linear,), {})])
def test_other_classes_of_plain_layer_are_swapped(last):
    wanted = (model := mlp(last=last))(X)
    assert replace_linears(model) == ["0", "2"] and near(model(X), wanted)


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (Doubled, "forward of Doubled"),
        (Clamped, "forward of Clamped"),
        (Adapted, "also holds adapter"),
        (patched, "forward was replaced"),
        (watched, "hooks uses its weight"),
    ],
)
def test_a_layer_that_does_more_is_left_with_the_reason(last, reason):
    wanted = (model := mlp(last=last))(X)
    with pytest.warns(UserWarning, match=rf"\n  2 \(\d+%\): .*{reason}"):
        assert replace_linears(model) == ["0"]
    assert near(model(X), wanted)
    with pytest.raises(ValueError, match=reason):
        Linear.from_linear(model[2])


def test_an_owner_that_needs_the_values_keeps_them_and_is_named_before_any_change():
    encoder = nn.TransformerEncoderLayer(64, 4, 64, batch_first=True)
    model = nn.Sequential(nn.TransformerEncoder(encoder, 1), nn.Linear(64, 32)).eval()
    wanted = model(X)
    with pytest.raises(UserWarning, match="TransformerEncoderLayer, uses its weight"):
        replace_linears(model)
    assert type(model[1]) is nn.Linear
    with pytest.warns(UserWarning) as said:
        assert replace_linears(model) == ["1"]
    assert len(said) == 1 and near(model(X), wanted)


def weight_of(layer):
    return layer.weight


class Owner(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(16, 16), nn.Linear(16, 16)
        self.list = nn.ModuleList([nn.Linear(16, 16), nn.Linear(16, 16)])
        self.dict = nn.ModuleDict({"c": nn.Linear(16, 16), "d": nn.Sequential(nn.Linear(16, 16))})

    @property
    def last(self):
        return self.list[-1]

    def pick(self):
        return self.b


def in_a_loop(self, x):
    for place, layer in enumerate(self.list):
        x = self.a(x) @ layer.weight + place
    return x


def by_another_name(self, x):
    first, second = self.a, self.b
    return first(x) @ second.weight


def from_a_list_of_its_own(self, x):
    layers = []
    layers.append(self.a)
    return self.b(x) @ layers[0].weight


def from_the_turn_before(self, x):
    before = None
    for layer in self.list:
        x, before = layer(x) if before is None else x @ before.weight, layer
    return x


@pytest.mark.parametrize(
    ("forward", "left"),
    [
        (lambda self, x: x @ self.list[0].weight, "list.0"),
        (lambda self, x: x @ self.list[len(x) - 1].weight, "list.0 list.1"),
        (lambda self, x: x @ self.dict["d"][0].weight, "dict.d.0"),
        (lambda self, x: x @ self.last.weight, "list.1"),
        (lambda self, x: x @ self.pick().weight, "b"),
        (lambda self, x: self.a(x) @ weight_of(self.b), "b"),
        (lambda self, x: x @ (self.a if len(x) else self.b).weight, "a b"),
        (lambda self, x: x @ getattr(self.a, "weight", None), "a"),
        (lambda self, x: x @ self.get_submodule("dict.c").weight, "dict.c"),
        (lambda self, x: [x @ each.weight for each in self.dict.values()], "dict.c dict.d.0"),
        (lambda self, x: [x @ each.weight for each in self.list.children()], "list.0 list.1"),
        (lambda self, x: sum(map(weight_of, (self.a, self.b))), "a b"),
        (lambda self, x: [each(x.to(each.weight.dtype)) for each in self.list], ""),
        (lambda self, x: self.a.forward(x), ""),
        (in_a_loop, "list.0 list.1"),
        (by_another_name, "b"),
        (from_a_list_of_its_own, "a"),
        (from_the_turn_before, "list.0 list.1"),
    ],
)
def test_a_weight_is_found_however_its_owner_reaches_it(forward, left):
    reader = type("Reader", (Owner,), {"forward": forward})
    model = nn.Sequential(reader(), reader())
    with warnings.catch_warnings(record=True, action="always") as said:
        replace_linears(model)
    for block in model:
        assert [n for n, each in block.named_modules() if type(each) is nn.Linear] == left.split()
    assert ["a Reader, uses its weight" in str(w.message) for w in said] == [True] * bool(left)


@pytest.mark.parametrize(
    "hold",
    [
        lambda layer: [layer],
        lambda layer: {"first": (nn.Sequential(layer),)},
        lambda layer: layer.forward,
        lambda layer: lambda x: layer(x),
        lambda layer: types.SimpleNamespace(layer=layer),
    ],
)
def test_a_layer_that_is_also_held_out_of_reach_is_left(hold):
    model = mlp()
    model.order = hold(model[0])
    with pytest.warns(UserWarning, match=r"0 \(\d+%\): it is also held in Sequential.order"):
        assert replace_linears(model) == ["2"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_part_is_no_obstacle():
    assert replace_linears(mlp().append(torch.jit.script(nn.LayerNorm(32)))) == ["0", "2"]


def test_an_owner_that_asks_only_for_the_type_is_served():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.out = nn.Linear(64, 32, bias=False, dtype=torch.float16)
            nn.init.normal_(self.out.weight)

        def forward(self, x):
            return self.out(x.to(self.out.weight.device, self.out.weight.dtype))

    wanted = (block := Block())(X)
    assert replace_linears(block) == ["out"] and near(block(X).float(), wanted.float())
    assert block(X).dtype == torch.float16


def test_large_weights_of_other_kinds_are_reported_with_their_share():
    model = nn.ModuleDict({"a": nn.Linear(64, 64, False), "b": nn.Conv1d(64, 64, 3, bias=False)})
    with pytest.warns(UserWarning, match=r"b \(75%\): it is a Conv1d"):
        replace_linears(model)
    assert replace_linears(model, skip="b") == []


def routed():
    block = nn.ModuleDict({name: nn.Linear(16, 16) for name in ("gate", "gate_proj", "proj")})
    others = {"vision": nn.Sequential(nn.Linear(16, 16)), "gate": nn.Linear(16, 16)}
    return nn.ModuleDict({"layer": nn.ModuleDict({"mlp": block}), **others})


@pytest.mark.parametrize(
    ("skip", "spared"),
    [
        (["vision"], ["vision.0"]),
        ("gate_proj", ["layer.mlp.gate_proj"]),
        (["mlp.gate"], ["layer.mlp.gate"]),
        (iter(["gate"]), ["layer.mlp.gate", "gate"]),
        (["*_proj", "vision.0.weight"], ["layer.mlp.gate_proj", "vision.0"]),
    ],
)
def test_skip(skip, spared):
    replace_linears(model := routed(), skip=skip)
    assert [name for name, each in model.named_modules() if type(each) is nn.Linear] == spared


def test_a_skip_that_matches_nothing_is_named():
    with pytest.warns(UserWarning, match="'gat'"):
        replace_linears(routed(), skip=["gat"])


def test_a_layer_with_two_names_stays_one_layer():
    model = nn.ModuleDict({"a": (shared := nn.Linear(16, 16)), "b": shared})
    assert replace_linears(model, skip="a") == []
    assert replace_linears(model) == ["a", "b"] and model.a is model.b


def test_an_empty_model_is_swapped_and_then_loaded():
    with torch.device("meta"):
        replace_linears(empty := mlp(last=Plain))
    replace_linears(full := mlp(last=Plain))
    empty.load_state_dict(full.state_dict(), assign=True)
    assert torch.equal(empty(X), full(X))


def test_accelerates_hooks_carry_over_unless_the_weights_are_away():
    hooks = pytest.importorskip("accelerate.hooks")
    wanted = (model := mlp())(X)
    hooks.add_hook_to_module(model[0], hooks.AlignDevicesHook("cpu"))
    hooks.add_hook_to_module(model[2], hooks.AlignDevicesHook("cpu", offload=True))
    with warnings.catch_warnings(record=True, action="always") as said:
        assert replace_linears(model) == ["0"]
    assert "offloaded" in str(said[0].message)
    assert model[0]._hf_hook and near(model(X), wanted)
