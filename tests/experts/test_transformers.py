"""Mixtures of experts in transformers: swapped, saved, and loaded from fused and separate files."""

import pytest
import torch
from safetensors.torch import load_file, save_file

import ladder
from ladder.nn import Experts, from_pretrained, replace_linears
from tests.nn.conftest import by_reference as linears_by_reference  # noqa: F401

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore:replace_linears swapped")
TOKENS = torch.arange(1, 7)[None]
SIZES = {"vocab_size": 32, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 2, "num_experts_per_tok": 2, "initializer_range": 0.1}
MODELS = {
    "Qwen3Moe": {"num_experts": 4, "moe_intermediate_size": 64, "head_dim": 32},
    "Mixtral": {"num_local_experts": 3, "intermediate_size": 48},
    "GptOss": {"num_local_experts": 3, "intermediate_size": 32, "head_dim": 32},
}
BLOCK = "model.layers.0.mlp.experts"


@pytest.fixture
def quick(by_reference, linears_by_reference):  # noqa: F811
    """No kernel runs."""


def tiny(family="Qwen3Moe", **changes):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES | MODELS[family] | changes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def logits(model):
    return model(TOKENS.to(model.device)).logits


@pytest.mark.parametrize(
    ("family", "act"), [("Qwen3Moe", "silu"), ("Mixtral", "gelu_pytorch_tanh")]
)
def test_swapped_saved_and_loaded_again(family, act, tmp_path, quick):
    model, twin = tiny(family, hidden_act=act), tiny(family, hidden_act=act)
    assert BLOCK in replace_linears(model, skip=("self_attn", "lm_head"))
    experts, plain = model.get_submodule(BLOCK), twin.get_submodule(BLOCK)
    assert experts.activation == {"silu": "silu"}.get(act, "gelu_tanh")
    for expert in range(experts.num_experts):
        gate, up, down = (each.dequantize() for each in experts.quantized_weights(expert))
        assert (down - plain.down_proj[expert]).norm() < 0.12 * down.norm()
        plain.gate_up_proj[expert], plain.down_proj[expert] = torch.cat([gate, up]), down
    assert (logits(model) - logits(twin)).norm() < 0.02 * logits(twin).norm()

    model.save_pretrained(tmp_path, max_shard_size="4KB")
    loaded = from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert torch.equal(logits(loaded), logits(model))


@pytest.mark.parametrize("own_form", [False, True])
def test_a_model_in_which_only_experts_were_swapped(own_form, tmp_path, quick):
    model = tiny()
    assert replace_linears(model.model.layers[0].mlp) == ["experts"]
    if own_form:
        del model.hf_quantizer
    model.save_pretrained(tmp_path)
    assert (f"{BLOCK}.down_panels" in load_file(tmp_path / "model.safetensors")) == own_form
    assert torch.equal(logits(from_pretrained(tmp_path)), logits(model))


def test_a_block_whose_owner_reads_its_weights_is_left():
    class Owner(torch.nn.ModuleList):
        def forward(self, x):
            return x @ self[0].down_proj

    with pytest.warns(UserWarning, match="uses its down_proj"):
        assert replace_linears(Owner([tiny().get_submodule(BLOCK)])) == []


def export(model, folder, fused, names=("gate_proj", "up_proj", "down_proj"), transposed=False):
    """As ModelOpt would, with only the experts quantised. The model gets the rounded values."""
    model.save_pretrained(folder)
    stored = load_file(file := folder / "model.safetensors")
    block = next(key for key in stored if ".experts." in key).partition(".experts.")[0] + ".experts"
    stored = {key: each for key, each in stored.items() if ".experts." not in key or "bias" in key}
    for name in ("gate_up_proj", "down_proj"):
        values = model.get_parameter(f"{BLOCK}.{name}")
        values, layers = values.mT if transposed else values, {}
        for expert, matrix in enumerate(values):
            own = [name] if fused else names[:2] if name == "gate_up_proj" else names[2:]
            for part, rows in zip(own, matrix.chunk(len(own)), strict=True):
                rows.copy_((quantized := ladder.quantize(rows.contiguous())).dequantize())
                layers[f"{block}.{expert}.{part}.weight"] = quantized.memory()
        if fused:
            layers = {f"{block}.{name}": [*map(torch.stack, zip(*layers.values(), strict=True))]}
        for key, (codes, scales, scale) in layers.items():
            stem = f"{key}_weight" if fused else key
            stored |= {key: codes, f"{stem}_scale": scales, f"{stem}_scale_2": scale}
    save_file(stored, file, {"format": "pt"})
    return file


@pytest.mark.parametrize(
    ("family", "form"),
    [("Qwen3Moe", (True,)), ("Qwen3Moe", (False,)), ("Mixtral", (False, ("w1", "w3", "w2")))],
)
def test_another_librarys_checkpoint(family, form, tmp_path, quick):
    export(model := tiny(family), tmp_path, *form)
    loaded = from_pretrained(tmp_path)
    assert isinstance(loaded.get_submodule(BLOCK), Experts)
    assert (logits(loaded) - logits(model)).norm() < 0.02 * logits(model).norm()


def test_a_fused_gate_and_up_may_have_a_tensor_scale_each(tmp_path):
    stored = load_file(file := export(tiny(), tmp_path, fused=True))
    key, scales = f"{BLOCK}.gate_up_proj_weight_scale_2", torch.arange(1.0, 9).view(4, 2)
    save_file({name: each.clone() for name, each in stored.items()} | {key: scales}, file)
    gate, up, _ = from_pretrained(tmp_path).get_submodule(BLOCK).quantized_weights(2)
    assert (gate.tensor_scale, up.tensor_scale) == (5, 6)
    assert torch.equal(torch.cat([gate.codes, up.codes]), stored[f"{BLOCK}.gate_up_proj"][2])


def test_a_checkpoint_that_lacks_an_expert_is_refused(tmp_path):
    stored = load_file(file := export(tiny(), tmp_path, fused=False))
    save_file({key: each.clone() for key, each in stored.items() if ".2.up_proj" not in key}, file)
    with pytest.raises(ladder.CheckpointError, match="lack an NVFP4 up_proj for expert 2"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        ("GptOss", {}, "GptOssExperts computes something other"),
        ("Qwen3Moe", {"hidden_act": "gelu"}, "Qwen3MoeExperts computes something other"),
        ("Qwen3Moe", {"moe_intermediate_size": 24}, "multiples of 16"),
    ],
)
def test_a_block_that_it_cannot_compute_is_named_and_left(family, changes, words):
    block = (model := tiny(family, **changes)).get_submodule(BLOCK)
    with pytest.warns(UserWarning, match=f"{BLOCK}.*{words}"):
        assert BLOCK not in replace_linears(model)
    assert model.get_submodule(BLOCK) is block


def test_such_a_block_in_a_checkpoint_is_dequantised_and_named(tmp_path):
    model = tiny("GptOss")
    model.get_submodule(BLOCK).gate_up_proj_bias.normal_()
    export(model, tmp_path, fused=True, transposed=True)
    with pytest.warns(UserWarning, match=f"dequantised.*{BLOCK}"):
        loaded = from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_loaded_model_generates_under_the_compiler(tmp_path, hopper):
    replace_linears(model := tiny(num_experts=16, num_hidden_layers=2).to(hopper))
    model.save_pretrained(tmp_path)
    loaded = from_pretrained(tmp_path, device_map=hopper)
    experts = loaded.get_submodule(BLOCK)
    bits = 8 * sum(each.nbytes for each in experts.state_dict().values()) / (16 * 3 * 64 * 64)
    assert 4.5 <= bits < 4.52 and torch.equal(logits(loaded), logits(model))

    settings = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False}
    settings |= {"output_logits": True, "return_dict_in_generate": True}
    config = transformers.CompileConfig(fullgraph=True, mode="reduce-overhead")
    made = loaded.generate(
        TOKENS.to(hopper), cache_implementation="static", compile_config=config, **settings
    )
    assert hasattr(loaded, "_compiled_call")
    wanted = model(made.sequences[:, :-1]).logits[0, -8:].float()
    errors = (torch.cat(made.logits) - wanted).norm(dim=1) / wanted.norm(dim=1)
    assert errors.median() < 0.03  # A rounding may tip one token to another expert.
