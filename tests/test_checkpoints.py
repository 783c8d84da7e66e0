"""Checkpoints that ModelOpt, compressed-tensors and torchao wrote: data/record_checkpoints.py."""

import json
import pickle
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import ladder
from common.checkpoints.files import Stored
from common.nvfp4 import scale_layout, weights

FOLDER = Path(__file__).parent / "data" / "checkpoints"
VALUES = load_file(FOLDER / "values.safetensors")
THREES, LAYER = "model.layers.0.self_attn.o_proj", "model.layers.0.mlp.down_proj"


def refused(*phrases):
    pattern = "".join(f"(?=.*{re.escape(str(phrase))})" for phrase in phrases)
    return pytest.raises(ladder.CheckpointError, match=pattern)


def tensors_of(library):
    return {k: v for f in (FOLDER / library).glob("*.safetensors") for k, v in load_file(f).items()}


@pytest.fixture
def edited(tmp_path):
    """Save a library's file again with some of one layer's parts replaced, or removed by None."""

    def save(library, layer=LAYER, **parts):
        with safe_open(next((FOLDER / library).glob("*.safetensors")), "pt") as file:
            metadata = file.metadata()
        tensors = tensors_of(library) | {f"{layer}.{part}": v for part, v in parts.items()}
        path = tmp_path / "model.safetensors"
        save_file({k: v for k, v in tensors.items() if v is not None}, path, metadata)
        return path

    return save


@pytest.fixture
def shards(tmp_path):
    return Path(shutil.copytree(FOLDER / "modelopt", tmp_path / "a model"))


@pytest.mark.parametrize("library", ["modelopt", "compressed-tensors", "torchao"])
def test_threes_load_as_threes(library):
    threes = ladder.load_checkpoint(str(FOLDER / library))[THREES].dequantize()
    torch.testing.assert_close(threes, torch.full((32, 32), 3.0), rtol=2**-23, atol=0)


@pytest.mark.parametrize("name", VALUES)
def test_values_are_those_that_the_library_reads(name):
    library, layer = name.split("/")
    values = ladder.load_checkpoint(FOLDER / library)[layer].dequantize()
    # compressed-tensors divides by its tensor scale, and we multiply by the reciprocal.
    tolerance = 2**-22 if library == "compressed-tensors" else 0
    torch.testing.assert_close(values, VALUES[name], rtol=tolerance, atol=0)


def test_a_loaded_layer_goes_through_a_step():
    b = ladder.load_checkpoint(FOLDER / "compressed-tensors" / "model.safetensors")[THREES]
    assert (ladder.load(0)(ladder.quantize(torch.ones(2, 32)), b) == 96).all()


def test_only_the_layer_asked_for_is_read(monkeypatch):
    keys, read = [], Stored.read
    monkeypatch.setattr(Stored, "read", lambda stored: keys.append(stored.key) or read(stored))
    checkpoint = ladder.load_checkpoint(FOLDER / "modelopt")
    assert (len(checkpoint), LAYER in checkpoint, "lm_head" in checkpoint) == (7, True, False)
    assert "7 NVFP4 layers in the format of ModelOpt" in repr(checkpoint)
    assert not keys
    assert checkpoint[LAYER].shape == (32, 128)
    assert keys == [f"{LAYER}.weight{part}" for part in ("", "_scale", "_scale_2")]


def test_a_layer_outlives_its_file(edited):
    path = edited("modelopt")
    layer = ladder.load_checkpoint(path)[LAYER]
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert torch.equal(layer.dequantize(), VALUES[f"modelopt/{LAYER}"])


def test_shards_open_by_their_index_or_without_one(shards):
    index = shards / "model.safetensors.index.json"
    index.write_bytes(index.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert len(ladder.load_checkpoint(index)) == 7
    index.unlink()
    (shards / "._model.safetensors").write_text("What macOS adds.")
    assert len(ladder.load_checkpoint(shards)) == 7
    shutil.copy(FOLDER / "modelopt-awq" / "model.safetensors", shards)
    with refused("is in both"):
        ladder.load_checkpoint(shards)


def test_a_missing_shard_or_a_damaged_index(shards):
    index = shards / "model.safetensors.index.json"
    shard = shards / json.loads(index.read_text())["weight_map"][f"{LAYER}.weight"]
    shard.unlink()
    with refused("model.layers.0", shard, "missing"):
        ladder.load_checkpoint(shards)
    index.write_text("{")
    with refused(index, "damaged"):
        ladder.load_checkpoint(shards)
    index.unlink()
    with refused("shards. Download the rest"):
        ladder.load_checkpoint(shards)


@pytest.mark.parametrize(
    ("kept", "where"), [(-1, "model.layers.0"), (100, "list of layers"), (0, "list of layers")]
)
def test_a_truncated_file(edited, kept, where):
    path = edited("compressed-tensors")
    path.write_bytes(path.read_bytes()[:kept])
    with refused(path, "truncated", where):
        ladder.load_checkpoint(path.parent)


@pytest.mark.parametrize(
    ("library", "layer", "part"),
    [
        *(("modelopt", LAYER, f"weight{end}") for end in ("", "_scale", "_scale_2")),
        *(("compressed-tensors", LAYER, f"weight_{end}") for end in ("scale", "global_scale")),
        ("torchao", "swizzled", "_weight_per_tensor_scale"),
    ],
)
def test_a_missing_part_costs_one_layer(edited, library, layer, part):
    checkpoint = ladder.load_checkpoint(edited(library, layer, **{part: None}))
    assert checkpoint[THREES].shape == (32, 32)
    with refused(layer, f"{part}, its", "missing"):
        dict(checkpoint)


def e4m3(byte, shape=(32, 8)):
    return torch.full(shape, byte, dtype=torch.uint8).view(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("library", "parts", "cause"),
    [
        ("modelopt", {"weight_scale": e4m3(0x7F)}, "block scale [0, 0] is nan"),
        ("modelopt", {"weight_scale": e4m3(0xB8)}, "block scale [0, 0] is -1"),
        ("modelopt", {"weight_scale": e4m3(0x38, (32, 7))}, "need scales of shape [32, 8]"),
        ("modelopt", {"weight_scale_2": torch.tensor(torch.nan)}, "its tensor scale, is nan"),
        ("modelopt", {"weight_scale_2": torch.ones(3)}, "not one value"),
        ("modelopt", {"weight": torch.zeros(2, 32, 64, dtype=torch.uint8)}, "not one matrix"),
        ("modelopt", {"svdquant_lora_a": torch.ones(1)}, "SVDQuant"),
        ("compressed-tensors", {"weight_global_scale": torch.zeros(1)}, "is 0.0"),
        ("compressed-tensors", {"weight_global_scale": torch.tensor([torch.inf])}, "is inf"),
        ("compressed-tensors", {"weight_zero_point": torch.ones(1)}, "zero point"),
    ],
)
def test_a_bad_part(edited, library, parts, cause):
    with refused(LAYER, cause):
        ladder.load_checkpoint(edited(library, **parts))[LAYER]


@pytest.mark.parametrize(
    ("library", "cause"),
    [
        ("modelopt-mxfp4", "is MXFP4"),
        ("compressed-tensors-mxfp4", "is MXFP4"),
        ("torchao-mxfp4", "is MXFP4"),
        ("modelopt-fp8", "is FP8"),
        ("compressed-tensors-int4", "is packed integers"),
    ],
)
def test_another_format(library, cause):
    with refused(LAYER, cause):
        ladder.load_checkpoint(FOLDER / library)


def test_a_model_that_is_not_quantised():
    with refused("c_fc is not quantised", "ladder.quantize"):
        ladder.load_checkpoint(weights.SAMPLE)


def test_a_mixed_checkpoint_gives_its_nvfp4_layers(edited):
    with pytest.warns(UserWarning, match=f"{LAYER} is FP4 in blocks of 32"):
        checkpoint = ladder.load_checkpoint(edited("modelopt", weight_scale=e4m3(0x38, (32, 4))))
    assert (len(dict(checkpoint)), list(checkpoint.other_formats)) == (6, [LAYER])
    assert checkpoint.get(LAYER) is None
    for name, cause in (
        (LAYER, "blocks of 32"),
        ("lm_head", "not quantised"),
        (f"{THREES}.weight", f"nearest name is '{THREES}'"),
    ):
        with refused(name, cause):
            checkpoint[name]


def test_awq_is_refused_unless_its_scale_is_taken_too():
    checkpoint = ladder.load_checkpoint(FOLDER / "modelopt-awq")
    with refused(LAYER, "AWQ's pre_quant_scale"):
        checkpoint[LAYER]
    (layer, scale), plain = checkpoint.awq_layer(LAYER), VALUES[f"modelopt/{LAYER}"]
    with_scale, without = ((layer.dequantize() * s - plain).norm() for s in (scale, 1))
    assert with_scale < 0.15 * plain.norm() < without / 2


def test_modelopts_swizzled_scales_are_never_guessed(tmp_path):
    path = FOLDER / "modelopt-swizzled"
    with refused(LAYER, "swizzled=True"):
        ladder.load_checkpoint(path)[LAYER]
    values = ladder.load_checkpoint(path, swizzled=True)[LAYER].dequantize()
    assert torch.equal(values, VALUES[f"modelopt/{LAYER}"])

    # At this size, not even the shape differs.
    w = ladder.quantize(torch.randn(128, 64))
    scales = scale_layout.swizzle(w.scales).view(torch.float8_e4m3fn).view(128, 4)
    parts = {"w.weight": w.codes, "w.weight_scale": scales, "w.weight_scale_2": w.tensor_scale}
    save_file(parts, tmp_path / "model.safetensors", {"quantization_config": "{}"})
    with refused("swizzled=True"):
        ladder.load_checkpoint(tmp_path)["w"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.safetensors"])
@pytest.mark.parametrize("save", [torch.save, lambda trap, to: to.write_bytes(pickle.dumps(trap))])
def test_nothing_is_unpickled(tmp_path, name, save):
    save(Trap(tmp_path / "sprung"), tmp_path / name)
    for path in (tmp_path, tmp_path / name):
        with refused(name, "Pickles can run code"):
            ladder.load_checkpoint(path)
    assert not (tmp_path / "sprung").exists()


def test_what_is_no_checkpoint(tmp_path):
    with pytest.raises(FileNotFoundError, match="snapshot_download"):
        ladder.load_checkpoint("nvidia/some-model")
    with refused("no .safetensors file"):
        ladder.load_checkpoint(tmp_path)
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with refused("git lfs pull"):
        ladder.load_checkpoint(tmp_path)


def torchao_tensor(layer, **changes):
    """The attributes of torchao's tensor, which are what it saves."""
    parts = tensors_of("torchao")
    saved = {p: parts.get(f"{layer}._weight_{p}") for p in ("qdata", "scale", "per_tensor_scale")}
    rest = {"shape": VALUES[f"torchao/{layer}"].shape, "is_swizzled_scales": layer == "swizzled"}
    return SimpleNamespace(**saved | rest | changes)


@pytest.mark.parametrize("layer", [THREES, "row_major", "swizzled"])
def test_from_torchao(layer):
    converted = ladder.from_torchao(torchao_tensor(layer))
    assert torch.equal(converted.dequantize(), VALUES[f"torchao/{layer}"])


def test_from_torchao_refuses_the_rest():
    with pytest.raises(TypeError, match=r"ladder\.quantize"):
        ladder.from_torchao(torch.ones(16, 16))
    codes = torchao_tensor("row_major").qdata
    with pytest.raises(ValueError, match="transposed"):
        ladder.from_torchao(torchao_tensor("row_major", qdata=codes.T, shape=(96, 8)))
