"""The same weights under other names, types and layouts: data/record_comfyui_and_mlx.py."""

import json
import pickle
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import ladder
from common.checkpoints import files
from common.nvfp4 import scale_layout
from tests.test_checkpoints import FOLDER, LAYER, refused, tensors_of, torchao_tensor

VALUES = load_file(FOLDER / "comfyui-and-mlx-values.safetensors")
INDEX = "model.safetensors.index.json"

pytestmark = pytest.mark.filterwarnings("error")


def weights(seed=0):
    return ladder.quantize(torch.randn(32, 64, generator=torch.Generator().manual_seed(seed)))


def modelopt(name, w, **changes):
    parts = {"weight": w.codes, "weight_scale": w.scales, "weight_scale_2": w.tensor_scale}
    return {f"{name}.{part}": value for part, value in (parts | changes).items()}


@pytest.fixture
def saved(tmp_path):
    def save(tensors, header=None, **options):
        copies = {key: tensor.contiguous() for key, tensor in tensors.items()}
        save_file(copies, tmp_path / "model.safetensors", header)
        return ladder.load_checkpoint(tmp_path, **options)

    return save


def same(loaded, expected):
    return torch.equal(loaded.dequantize(), expected.dequantize())


@pytest.mark.parametrize("name", ["whole", "padded"])
def test_comfyui_is_read_as_comfy_kitchen_reads_it(saved, name):
    marked = ladder.load_checkpoint(FOLDER / "comfyui")
    assert "format of ComfyUI" in repr(marked)
    torch.testing.assert_close(marked[name].dequantize(), VALUES[f"comfyui/{name}"])

    bare = {key: value for key, value in tensors_of("comfyui").items() if "comfy" not in key}
    header = {"_quantization_metadata": json.dumps({"layers": {name: {"format": "nvfp4"}}})}
    assert same(saved(bare, header)[name], marked[name])
    assert same(saved(bare, comfyui=True)[name], marked[name])


def test_modelopt_may_write_comfyuis_header_without_its_layout(saved):
    header = {"_quantization_metadata": "{}", "quantization_config": "{}"}
    assert same(saved(modelopt("fc", weights()), header)["fc"], weights())


def test_a_comfyui_layer_of_another_format_is_not_read_as_nvfp4(saved):
    mark = torch.tensor(list(b'{"format": "nvfp4_rotated"}'), dtype=torch.uint8)
    with refused("nvfp4_rotated"):
        saved(tensors_of("comfyui") | {"whole.comfy_quant": mark})["whole"]


def test_mlx_is_read_as_mlx_reads_it_and_its_other_formats_are_named():
    with pytest.warns(UserWarning, match="other formats"):
        checkpoint = ladder.load_checkpoint(FOLDER / "mlx")
    assert list(checkpoint) == ["nvfp4"]
    assert torch.equal(checkpoint["nvfp4"].dequantize(), VALUES["mlx/nvfp4"])
    named = {name for name, what in checkpoint.other_formats.items() if "MLX" in what}
    assert named == {"mxfp4", "mxfp8", "affine"}


@pytest.mark.parametrize("codes", [torch.uint8, torch.int8, torch.uint32, torch.float4_e2m1fn_x2])
@pytest.mark.parametrize("scales", [torch.float8_e4m3fn, torch.uint8])
def test_the_same_bytes_under_another_type(saved, codes, scales):
    w = weights()
    parts = modelopt("fc", w, weight=w.codes.view(codes), weight_scale=w.scales.view(scales))
    assert same(saved(parts)["fc"], w)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        ("experts.down", "experts.down_weight_scale", "experts.down_weight_scale_2"),
        ("experts.down_weight", "experts.down_weight_scale", "experts.down_weight_scale_2"),
        ("experts.down.weight", "experts.down.weight_scale", "experts.down.weight_scale_2"),
        ("experts._down_qdata", "experts._down_scale", "experts._down_per_tensor_scale"),
    ],
    ids=lambda keys: keys[0],
)
def test_each_fused_expert_is_a_layer(saved, keys, transposed):
    experts = [weights(seed) for seed in range(3)]
    stacks = [torch.stack(parts) for parts in zip(*(e.memory() for e in experts), strict=True)]
    if transposed:
        stacks[:2] = (stack.mT for stack in stacks[:2])
    checkpoint = saved(dict(zip(keys, stacks, strict=True)))
    assert list(checkpoint) == [f"experts.down.{number}" for number in range(3)]
    assert all(map(same, checkpoint.values(), experts))
    with refused("stack of experts", "experts.down.0"):
        checkpoint["experts.down"]


def test_the_tensor_scales_of_fused_experts(saved):
    def loaded(tensor_scale):
        stacks = {"weight": torch.stack([w.codes] * 2), "weight_scale": torch.stack([w.scales] * 2)}
        return saved(modelopt("up", w, **stacks, weight_scale_2=torch.tensor(tensor_scale)))

    w = weights()
    assert [expert.tensor_scale for expert in loaded(0.5).values()] == [0.5, 0.5]
    gate_and_up = loaded([[2.0, 2.0], [3.0, 4.0]])
    assert gate_and_up["up.0"].tensor_scale == 2
    with refused("up.1", "not one value"):
        gate_and_up["up.1"]


def test_each_fused_expert_has_its_own_input_scale(saved):
    w = weights()
    stacks = {"weight": torch.stack([w.codes] * 2), "weight_scale": torch.stack([w.scales] * 2)}
    checkpoint = saved(modelopt("up", w, **stacks, input_scale=torch.tensor([0.5, 4.0])))
    assert [checkpoint.input_scale(name) for name in checkpoint] == [0.5, 4.0]


def test_no_quantised_tensor_is_passed_over_in_silence(saved):
    def zeros(dtype):
        return torch.zeros(2, 4, 8, dtype=dtype)

    others = {
        "experts.up": zeros(torch.float8_e4m3fn),
        "experts.up_scale_inv": zeros(torch.float32),
        "experts.gate_blocks": zeros(torch.uint8),
        "experts.gate_scales": zeros(torch.uint8),
        "new.codes": zeros(torch.int32),
        "bnb.weight": zeros(torch.uint8),
        "bnb.weight.absmax": zeros(torch.float32),
        "positions": zeros(torch.int64),
        "attention.in_proj_weight": zeros(torch.bfloat16),
    }
    with pytest.warns(UserWarning, match="left out"):
        checkpoint = saved(modelopt("fc", weights()) | others)
    assert list(checkpoint) == ["fc"]
    assert set(checkpoint.other_formats) == {
        *("experts.up", "experts.gate", "experts.gate_scales", "new.codes", "bnb")
    }


def test_scales_of_zero_are_refused_unless_the_codes_are_zeros_too(saved):
    w, zero = weights(), torch.tensor(0.0)
    for change, cause in (
        ({"weight_scale_2": zero}, "weight_scale_2, its tensor scale, is 0"),
        ({"weight_scale_2": torch.tensor(1e-60, dtype=torch.float64)}, "its tensor scale, is 0"),
        ({"weight_scale": torch.zeros_like(w.scales)}, "every block scale is 0"),
    ):
        with refused("fc", cause):
            saved(modelopt("fc", w, **change))["fc"]
    pruned = saved(modelopt("fc", w, weight=w.codes & 0x88, weight_scale_2=zero))
    assert not pruned["fc"].dequantize().any()
    with pytest.raises(ValueError, match="per_tensor_scale"):
        ladder.from_torchao(torchao_tensor("row_major", per_tensor_scale=zero))


def test_a_header_is_parsed_once_and_again_only_if_its_file_changes(saved, monkeypatch):
    opened, safe_open = [], files.safe_open
    monkeypatch.setattr(files, "safe_open", lambda *args: opened.append(args) or safe_open(*args))
    checkpoint = saved(modelopt("a", weights(0)) | modelopt("b", weights(1)))
    assert len(dict(checkpoint)) == 2 and len(opened) == 1
    assert same(pickle.loads(pickle.dumps(checkpoint))["b"], weights(1))
    saved(modelopt("b", weights(2)))
    assert same(checkpoint["b"], weights(2))
    with refused("a.weight cannot be read"):
        checkpoint["a"]


@pytest.fixture
def shards(tmp_path):
    return shutil.copytree(FOLDER / "modelopt", tmp_path / "model")


@pytest.mark.parametrize("prefix", ["../model/", "..\\model\\", "x/../../model/", "{}/", "C:"])
def test_an_index_may_not_leave_its_folder(shards, prefix):
    index = json.loads((shards / INDEX).read_text())
    names = {key: prefix.format(shards) + name for key, name in index["weight_map"].items()}
    (shards / INDEX).write_text(json.dumps({"weight_map": names}))
    with refused("outside its folder"):
        ladder.load_checkpoint(shards)


def test_a_snapshot_of_links_to_blobs_opens(shards, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for number, file in enumerate(sorted(shards.iterdir())):
        (snapshot / file.name).symlink_to(f"../model/{file.rename(shards / str(number)).name}")
    original = ladder.load_checkpoint(FOLDER / "modelopt")
    assert same(ladder.load_checkpoint(snapshot)[LAYER], original[LAYER])


def test_what_an_index_and_its_folder_disagree_on_is_named(shards):
    save_file(modelopt("draft", weights()), shards / "mtp.safetensors")
    with pytest.warns(UserWarning, match="does not list mtp.safetensors"):
        ladder.load_checkpoint(shards)
    index = json.loads((shards / INDEX).read_text())
    index["weight_map"]["lost.weight"] = "mtp.safetensors"
    (shards / INDEX).write_text(json.dumps(index))
    with pytest.warns(UserWarning, match="do not hold, such as lost.weight"):
        assert "draft" in ladder.load_checkpoint(shards)


def joined(name, w, **more):
    parts = {"": w.codes, "_weight_scale": w.scales, "_weight_scale_2": w.tensor_scale}
    stacks = {name + end: torch.stack([part] * 2) for end, part in parts.items()}
    return stacks | {f"{name}_{part}": value for part, value in more.items()}


def of_torchao(name, w, **more):
    parts = {"qdata": w.codes, "scale": w.scales, "per_tensor_scale": w.tensor_scale} | more
    return {f"{name}._weight_{part}": value for part, value in parts.items()}


def of_mlx(name, w, scales="scales"):
    parts = {"weight": w.codes.view(torch.uint32), scales: w.scales.view(torch.uint8)}
    return {f"{name}.{part}": value for part, value in parts.items()}


W, QUARTER = weights(), torch.tensor(0.25)


@pytest.mark.parametrize(
    ("tensors", "name", "cause"),
    [
        (modelopt("fc", W) | {"fc.v_input.weight": torch.eye(16)}, "fc", "rotation"),
        (modelopt("fc", W) | {"fc.lora_A.default.weight": torch.eye(16)}, "fc", "lora_A"),
        (modelopt("fc", W, offset=torch.ones(32)), "fc", "offset"),
        (of_mlx("fc", W) | {"fc.weight_scale_2": QUARTER}, "fc", "weight_scale_2"),
        (of_torchao("fc", W, act_pre_scale=torch.ones(64)), "fc", "act_pre_scale"),
        (of_torchao("fc", W, newer_scale=QUARTER), "fc", "newer_scale"),
        (joined("e.down", W, offset=torch.ones(2, 32)), "e.down.0", "offset"),
    ],
)
def test_every_tensor_under_a_layers_name_is_used_or_refused(saved, tensors, name, cause):
    checkpoint = saved(tensors | modelopt("fc_2", weights()))
    assert same(checkpoint["fc_2"], W) and len(checkpoint) == 2 + name.count(".0")
    with refused(name, cause):
        checkpoint[name]


def test_a_rotation_that_only_the_config_gives_is_refused(saved, tmp_path):
    rules = [
        {"targets": ["re:.*down$"], "location": "input"},
        {"targets": ["Linear"], "location": "weight_input"},
    ]
    transforms = {"transform_config": {"config_groups": {"R4": {"apply": rules}}}}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": transforms}))
    checkpoint = saved(modelopt("a.up", weights()) | modelopt("a.down", weights()))
    assert same(checkpoint["a.up"], W)
    with refused("R4_input"):
        checkpoint["a.down"]


@pytest.mark.parametrize(
    ("tensors", "name", "wanted"),
    [
        (of_torchao("fc", W, act_per_tensor_scale=QUARTER), "fc", 0.25),
        (modelopt("fc", W, input_scale_2=QUARTER), "fc", 0.25),
        (joined("e.down", W, input_scale=QUARTER), "e.down.1", 0.25),
        (joined("e.down", W, input_scale=torch.tensor([0.25, 0])), "e.down.1", None),
        (modelopt("fc", W, input_scale=torch.tensor(torch.inf)), "fc", None),
    ],
)
def test_each_librarys_input_scale(saved, tensors, name, wanted):
    checkpoint = saved(tensors)
    assert all(same(each, W) for each in checkpoint.values())
    assert checkpoint.input_scale(name) == wanted
    assert ladder.nn.Linear.from_checkpoint(checkpoint, name, "nvfp4").input_scale == wanted


def test_each_fused_expert_has_its_own_bias(saved):
    bias = torch.randn(2, 32)
    assert torch.equal(saved(joined("e.down", W, bias=bias)).bias("e.down.1"), bias[1])


def test_ollama(saved):
    tensors = of_mlx("fc", W, "weight.scale") | {"fc.weight.global_scale": W.tensor_scale}
    assert same(saved(tensors)["fc"], W)


def as_comfy_kitchen(w):
    scales = scale_layout.swizzle(w.scales).view(torch.float8_e4m3fn).view(w.scales.shape)
    return modelopt("fc", w, weight=w.codes << 4 | w.codes >> 4, weight_scale=scales)


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("shape", [(128, 64), (256, 192)], ids=str)
def test_a_bare_file_is_told_by_its_scales(saved, shape, spread):
    torch.manual_seed(0)
    w = ladder.quantize(torch.randn(shape) * (spread * torch.randn(shape[0], 1)).exp())
    assert same(saved(modelopt("fc", w))["fc"], w)
    with refused("are swizzled", "comfyui=True"):
        saved(as_comfy_kitchen(w))["fc"]
    assert same(saved(as_comfy_kitchen(w), comfyui=True)["fc"], w)


def test_where_the_scales_do_not_tell_the_rest_of_the_file_may_or_else_it_asks(saved):
    torch.manual_seed(0)
    w = ladder.quantize(torch.rand(128, 64) - 0.5)  # Its codes look alike under any scale.
    for tensors in (modelopt("fc", w), as_comfy_kitchen(w)):
        with refused("comfyui=True", "swizzled=False"):
            saved(tensors)["fc"]
    assert same(saved(modelopt("fc", w), swizzled=False)["fc"], w)
    assert same(saved(modelopt("fc", w) | modelopt("ragged", W))["fc"], w)
