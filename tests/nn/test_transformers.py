"""Whole models of transformers: swapped, saved, and loaded from our files and other libraries'."""

import gc
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import ladder
from ladder.nn import Linear, from_pretrained, replace_linears
from tests.test_checkpoints import FOLDER, refused, tensors_of

transformers = pytest.importorskip("transformers")
TOKENS = torch.arange(1, 7)[None]
SIZES = {"vocab_size": 32, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
MODELS = {
    "Llama": ("LlamaForCausalLM", {"intermediate_size": 80}, 7),
    "GPT2": ("GPT2LMHeadModel", {"n_positions": 16, "bos_token_id": 0, "eos_token_id": 0}, 4),
    "Falcon": ("FalconForCausalLM", {"bias": True}, 4),
    "T5": ("T5ForConditionalGeneration", {"d_ff": 80, "d_kv": 16, "num_decoder_layers": 1}, 16),
}


def tiny(family, dtype=torch.bfloat16, **changes):
    torch.manual_seed(0)
    name, settings, _ = MODELS[family]
    config = getattr(transformers, f"{family}Config")(**SIZES | settings | changes)
    return getattr(transformers, name)._from_config(config, dtype=dtype).eval()


def logits(model):
    tokens = TOKENS.to(model.device)
    more = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return model(tokens, **more).logits


def ours(model):
    return {name: each for name, each in model.named_modules() if isinstance(each, Linear)}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("family", "kind"), [("Llama", "nvfp4"), ("GPT2", None), ("Falcon", "fp8"), ("T5", None)]
)
def test_swapped_saved_in_small_shards_and_loaded_again(family, kind, tmp_path, by_reference):
    plain = logits(model := tiny(family)).float()
    assert len(replace_linears(model, kind)) == MODELS[family][2]
    wanted = logits(model)
    assert 0 < (wanted - plain).norm() < 0.25 * plain.norm()

    model.save_pretrained(tmp_path / "first", max_shard_size="1KB")
    assert len([*tmp_path.glob("first/*.safetensors")]) > MODELS[family][2]
    loaded = from_pretrained(tmp_path / "first")
    assert type(loaded) is type(model) and ours(loaded).keys() == ours(model).keys()
    assert torch.equal(logits(loaded), wanted)
    loaded.save_pretrained(tmp_path / "second")
    assert torch.equal(logits(from_pretrained(tmp_path / "second")), wanted)
    assert {
        each.activations for each in ours(from_pretrained(tmp_path / "second", None)).values()
    } == {None}


def test_a_loaded_model_runs_its_kernels(tmp_path, device):
    replace_linears(model := tiny("GPT2"))
    model.save_pretrained(tmp_path)
    loaded, twin = from_pretrained(tmp_path, device_map=device), tiny("GPT2").to(device)
    for name, layer in ours(loaded).items():
        twin.get_submodule(name).weight.copy_(layer.quantized_weight().dequantize().T)
    torch.testing.assert_close(logits(loaded), logits(twin), atol=0.02, rtol=0)


def test_layers_in_their_own_form_are_loaded(tmp_path, by_reference):
    mlp = (model := tiny("Llama")).model.layers[0].mlp
    mlp.up_proj = Linear.from_linear(mlp.up_proj)
    model.save_pretrained(tmp_path, max_shard_size="1KB")
    assert torch.equal(logits(from_pretrained(tmp_path)), logits(model))


@pytest.mark.filterwarnings("ignore:replace_linears swapped")
@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Dinov2", {"hidden_size": 96, "image_size": 16, "patch_size": 8, "use_swiglu_ffn": True}),
        ("NomicBert", {"intermediate_size": 64}),
    ],
)
def test_a_model_whose_original_files_fuse_its_layers(family, settings, whole, tmp_path):
    config = getattr(transformers, f"{family}Config")(**SIZES | settings)
    saved = model = transformers.AutoModel.from_config(config)
    blocks = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    replace_linears(model if whole else blocks)
    for folder in (tmp_path / "first", tmp_path / "second"):
        saved.save_pretrained(folder)
        saved = from_pretrained(folder)
        torch.testing.assert_close(saved.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_model_whose_original_files_only_rename_its_layers_keeps_those_names(tmp_path):
    config = transformers.ViTConfig(**SIZES, intermediate_size=32, image_size=2, patch_size=2)
    (model := transformers.ViTModel(config)).save_pretrained(tmp_path)
    names = load_file(tmp_path / "model.safetensors").keys()
    assert names != model.state_dict().keys()
    replace_linears(model)
    model.save_pretrained(tmp_path)
    assert names < load_file(tmp_path / "model.safetensors").keys()
    torch.testing.assert_close(from_pretrained(tmp_path).state_dict(), model.state_dict())


def test_the_options_of_transformers(tmp_path):
    replace_linears(model := tiny("Llama", torch.float16))
    model.save_pretrained(folder := tmp_path / "inner")
    for options in ({"dtype": "auto"}, {"torch_dtype": "auto"}, {"dtype": None}):
        assert from_pretrained(folder, **options).dtype == torch.float16
    assert from_pretrained(folder, torch_dtype="float32").dtype == torch.float32
    assert ours(from_pretrained(tmp_path, subfolder="inner"))
    config = tiny("Llama", rms_norm_eps=0.5).config
    generation = transformers.GenerationConfig(max_new_tokens=3)
    loaded, report = from_pretrained(
        folder, config=config, generation_config=generation, output_loading_info=True
    )
    assert loaded.model.norm.variance_epsilon == 0.5 and not report["missing_keys"]
    assert loaded.generation_config.max_new_tokens == 3 and not config.architectures
    with pytest.raises(TypeError, match="takes no state_dict"):
        from_pretrained(folder, state_dict={})


@pytest.mark.parametrize("variant", [None, "nvfp4"])
def test_one_file_saved_over_shards(variant, tmp_path):
    replace_linears(model := tiny("Llama"))
    for size in ("4KB", "1GB"):
        model.model.norm.weight += 1
        model.save_pretrained(tmp_path, max_shard_size=size, variant=variant)
        loaded = from_pretrained(tmp_path, variant=variant)
        torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_model_that_the_collector_has_frozen_is_saved_too(tmp_path):
    model = tiny("Llama")
    gc.freeze()  # As servers do before they fork.
    replace_linears(model)
    model.save_pretrained(tmp_path)
    assert any(name.endswith("weight_scale") for name in load_file(tmp_path / "model.safetensors"))


def test_a_head_of_another_name_is_spared():
    config = transformers.BertConfig(**SIZES, intermediate_size=32)
    model, head = transformers.BertForMaskedLM(config), "cls.predictions.decoder"
    assert head not in replace_linears(model)
    assert replace_linears(model, skip=()) == [head]


def test_a_tied_head_may_be_quantised_too(tmp_path, by_reference):
    model = tiny("GPT2")
    assert "lm_head" in replace_linears(model, skip=())
    model.tie_weights()
    model.save_pretrained(tmp_path)
    assert torch.equal(logits(from_pretrained(tmp_path)), logits(model))


def test_a_model_may_be_loaded_in_another_type_or_onto_the_disk(tmp_path, by_reference):
    pytest.importorskip("accelerate")
    replace_linears(model := tiny("T5"))
    model.save_pretrained(tmp_path)
    halved = from_pretrained(tmp_path, dtype=torch.float16)
    assert halved.dtype == torch.float16
    assert halved.encoder.block[0].layer[1].DenseReluDense.wo.dtype == torch.float32
    assert (logits(halved) - logits(model)).norm() < 0.03 * logits(model).float().norm()
    places = {"shared": "cpu", "lm_head": "cpu", "decoder": "cpu", "encoder.embed_tokens": "cpu"}
    places |= {"encoder.block": "disk", "encoder.final_layer_norm": "cpu"}
    offloaded = from_pretrained(tmp_path, device_map=places, offload_folder=tmp_path / "offloaded")
    assert offloaded.encoder.block[0].layer[1].DenseReluDense.wo.weight_panels.is_meta
    assert torch.equal(logits(offloaded), logits(model))


@pytest.fixture
def exported(tmp_path):
    """A library's own export of a tiny Llama, with some tensors added, or removed by None."""

    def write(library, changes=(), **settings):
        sizes = {"hidden_size": 32, "intermediate_size": 128, "vocab_size": 8}
        config = tiny("Llama", **sizes).config.to_dict() | {"architectures": ["LlamaForCausalLM"]}
        config |= {"quantization_config": {"quant_method": library}, "dtype": "bfloat16"}
        (tmp_path / "config.json").write_text(json.dumps(config | settings))
        tensors = {k: v for k, v in (tensors_of(library) | dict(changes)).items() if v is not None}
        save_file(tensors, tmp_path / "model.safetensors")
        return tmp_path

    return write


@pytest.mark.parametrize("library", ["modelopt", "compressed-tensors"])
def test_another_librarys_export_agrees_with_its_dequantised_weights(
    library, exported, by_reference
):
    folder = exported(library, {"model.layers.0.self_attn.k_proj.k_scale": torch.ones(())})
    model, checkpoint = from_pretrained(folder), ladder.load_checkpoint(folder)
    assert ours(model).keys() == checkpoint.keys()
    assert ours(model)["model.layers.0.mlp.up_proj"].input_scale == checkpoint.input_scale(
        "model.layers.0.mlp.up_proj"
    )
    twin = transformers.LlamaForCausalLM(model.config).bfloat16().eval()
    values = {f"{name}.weight": weight.dequantize() for name, weight in checkpoint.items()}
    loaded = twin.load_state_dict(load_file(folder / "model.safetensors") | values, strict=False)
    assert not loaded.missing_keys
    assert (logits(model) - logits(twin)).norm() < 0.02 * logits(twin).norm()


@pytest.mark.parametrize(
    ("changes", "settings", "cause"),
    [
        ({"model.norm.weight": None}, {}, "lacks model.norm.weight"),
        ({"model.turn.weight": torch.ones(4, 4)}, {}, "has model.turn.weight"),
        ({"model.norm.weight": torch.ones(16)}, {}, "model.norm.weight"),
        ({"model.layers.0.mlp.up_proj.bias": torch.ones(128)}, {}, "with a bias"),
        ({"model.layers.0.mlp.up_proj.v_input.weight": torch.ones(4, 4)}, {}, "rotation"),
        ({}, {"mlp_bias": True}, "lacks model.layers.0.mlp.down_proj.bias"),
        ({}, {"intermediate_size": 64}, "config.json makes it"),
        ({}, {"num_hidden_layers": 0}, "no such module"),
        ({}, {"architectures": ["Unheard"]}, "Unheard"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(exported, changes, settings, cause):
    with refused(cause):
        from_pretrained(exported("modelopt", changes, **settings))


def test_a_folder_with_no_config_is_refused(tmp_path):
    with refused("config.json", "load_checkpoint"):
        from_pretrained(shutil.copytree(FOLDER / "modelopt", tmp_path / "model"))


@pytest.mark.full
def test_an_owner_that_reads_the_weights_type_compiles(by_reference):
    replace_linears(block := tiny("T5").encoder.block[0].layer[1])
    x = torch.randn(2, 64).bfloat16()
    assert torch.equal(torch.compile(block, fullgraph=True, backend="aot_eager")(x), block(x))


@pytest.mark.full
def test_generating_with_a_static_cache(hopper):
    model = tiny("Llama", eos_token_id=None).to(hopper)
    replace_linears(model)
    options = {"max_new_tokens": 6, "do_sample": False, "return_dict_in_generate": True}
    options |= {"inputs": TOKENS.to(hopper), "output_logits": True}
    found = model.generate(**options, cache_implementation="static")
    wanted = model(found.sequences[:, :-1]).logits[0, -6:].float()
    torch.testing.assert_close(torch.cat(found.logits), wanted, atol=0.02, rtol=0)
