"""The format and the quantiser, byte by byte."""

import copy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import ladder
from common.nvfp4 import elements, scale_layout, weights

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def as_bytes(tensor):
    return tensor.view(torch.uint8).cpu().numpy()


def block(*values):
    return torch.tensor([[*values, *[0.0] * (16 - len(values))]])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["gaussian", "wide_range", "ties", "sparse"])
def test_matches_modelopt_on_bf16(name, device):
    recorded = np.load(Path(__file__).parent / "data" / "modelopt.npz")
    x = torch.from_numpy(recorded[f"{name}/input"]).view(torch.bfloat16)
    a = ladder.quantize(x.to(device))
    assert a.tensor_scale.item() == recorded[f"{name}/tensor_scale"]
    assert np.array_equal(as_bytes(a.scales), recorded[f"{name}/scales"])
    assert np.array_equal(as_bytes(a.codes), recorded[f"{name}/codes"])


def test_element_rounding_matches_ml_dtypes():
    values = torch.arange(1, 449) / 64
    values = torch.cat([values, -values])
    expected = values.numpy().astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    assert np.array_equal(elements.encode_e2m1(values).numpy(), expected)


def test_even_index_is_the_low_nibble():
    a = ladder.quantize(block(0, 0.5, 1, 1.5, 2, 3, 4, 6), tensor_scale=1.0)
    assert as_bytes(a.codes)[0, :4].tobytes().hex() == "10325476"
    assert as_bytes(a.scales).item() == 0x38


def test_ties_go_to_even():
    a = ladder.quantize(block(0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6), tensor_scale=1.0)
    assert as_bytes(a.codes)[0, :4].tobytes().hex() == "20426476"


def test_saturates_on_one_level():
    a = ladder.quantize(torch.full((1, 16), 6000.0), tensor_scale=1.0)
    assert as_bytes(a.scales).item() == 0x7E
    assert set(as_bytes(a.codes).flat) == {0x77}
    assert (a.dequantize() == 2688).all()


@pytest.mark.parametrize("tensor_scale", [None, 1.0])
def test_zeros_come_back_as_zeros(tensor_scale):
    assert not ladder.quantize(torch.zeros(3, 32), tensor_scale).dequantize().any()
    a = ladder.quantize(
        torch.cat([torch.zeros(1, 16), torch.full((1, 16), 0.001)], 1), tensor_scale
    )
    assert as_bytes(a.scales)[0, 0] == 0x38
    assert not a.dequantize()[0, :16].any()
    assert a.dequantize()[0, 16:].tolist() == pytest.approx([0.001] * 16, rel=0.03)


@pytest.mark.parametrize("magnitude", [1e-30, 1.0, 1e37])
def test_round_trip_loses_under_a_tenth_at_any_magnitude(magnitude):
    x = torch.randn(64, 256, generator=torch.Generator().manual_seed(0)).double() * magnitude
    error = (ladder.quantize(x).dequantize(torch.float64) - x).norm() / x.norm()
    assert 0.09 < error < 0.10


def test_subnormal_input_gives_no_nan():
    assert ladder.quantize(block(1e-44, -1e-45)).dequantize().isfinite().all()


def test_quantising_a_view_equals_quantising_its_copy():
    x = torch.randn(48, 64).requires_grad_()
    for view in (x.T, x[:, 16:48], x[::2]):
        assert torch.equal(ladder.quantize(view).codes, ladder.quantize(view.contiguous()).codes)


@pytest.mark.parametrize("shape", [(0, 32), (3, 0)])
def test_empty_matrices(shape):
    assert ladder.quantize(torch.zeros(shape)).dequantize().shape == shape


def test_scale_layout():
    scales = torch.randint(1, 127, (130, 6), dtype=torch.uint8)
    swizzled = scale_layout.swizzle(scales).flatten()
    assert len(swizzled) == 2048
    assert scale_layout.offset(129, 5, 6) == 1553
    for row, column in np.ndindex(130, 6):
        assert swizzled[scale_layout.offset(row, column, 6)] == scales[row, column]
    assert swizzled.count_nonzero() == 130 * 6


def edit_in_place(a):
    a.scales.view(torch.uint8)[0, 0] = 0x40


def edit_by_assignment(a):
    a.scales = torch.full_like(a.scales, 2.0)


def edit_by_copy(a):
    a.copy_(ladder.quantize(torch.full(a.shape, 12.0, device=a.device), tensor_scale=1.0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("edit", [edit_in_place, edit_by_assignment, edit_by_copy])
def test_repacked_scales_are_made_once_and_follow_edits(edit, inference, device):
    made = []

    def repack(scales):
        made.append(scales)
        return scale_layout.swizzle(scales)

    with torch.inference_mode(inference):
        a = ladder.quantize(torch.ones(4, 32, device=device))
        before = a.repacked_scales(repack)
        assert a.repacked_scales(repack) is before
        assert len(made) == 1
        edit(a)
    after = a.repacked_scales(repack)
    assert after.data_ptr() == before.data_ptr()
    assert after[0, 0, 0] == 0x40


@pytest.mark.parametrize("device", DEVICES)
def test_a_layout_that_is_the_scales_themselves_does_not_count_as_an_edit(device):
    a = ladder.quantize(torch.ones(4, 32, device=device))
    scales = a.repacked_scales(torch.Tensor.contiguous)
    edit_in_place(a)
    version = scales._version
    assert a.repacked_scales(torch.Tensor.contiguous) is scales
    assert scales._version == version


def test_an_edit_through_numpy_is_seen_and_checked():
    a = ladder.quantize(torch.ones(4, 32))
    a.repacked_scales()
    as_bytes(a.scales)[0, 0] = 0x40
    assert a.repacked_scales()[0, 0, 0] == 0x40
    as_bytes(a.scales)[1, 1] = 0x7F
    with pytest.raises(ValueError, match=r"\[1, 1\] is nan"):
        a.repacked_scales()


def test_a_deep_copy_is_independent():
    a = ladder.quantize(torch.ones(4, 32))
    a.repacked_scales()
    twin = copy.deepcopy(a)
    edit_in_place(twin)
    assert (a.repacked_scales()[0, 0, 0], twin.repacked_scales()[0, 0, 0]) == (0x7E, 0x40)


CODES = torch.zeros(2, 16, dtype=torch.uint8)
SCALES = torch.ones(2, 2).to(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ladder.quantize(torch.ones(2, 24)), ValueError, "multiple of 16. Pad K with 8"),
        (lambda: ladder.quantize(torch.ones(2, 16).int()), TypeError, "floats, not a torch.int32"),
        (lambda: ladder.quantize(np.ones((2, 16))), TypeError, "as_tensor"),
        (lambda: ladder.quantize(torch.ones(16)), ValueError, "Reshape"),
        (lambda: ladder.quantize(block(1, torch.nan)), ValueError, r"x\[0, 1\] is nan"),
        (lambda: ladder.quantize(block(-torch.inf)), ValueError, r"x\[0, 0\] is -inf"),
        (lambda: ladder.quantize(block(1).double() * 1e300), ValueError, "FP32's range"),
        (lambda: ladder.quantize(block(1), tensor_scale=0), ValueError, "Pass a larger one"),
        (lambda: ladder.quantize(block(1), tensor_scale=-1), ValueError, "negative"),
        (lambda: ladder.NVFP4Tensor(CODES.int(), SCALES), TypeError, "codes must be a torch.uint8"),
        (lambda: ladder.NVFP4Tensor(CODES, SCALES.float()), TypeError, "float8_e4m3fn"),
        (lambda: ladder.NVFP4Tensor(CODES[:, :12], SCALES), ValueError, "K is 24"),
        (
            lambda: ladder.NVFP4Tensor(CODES, SCALES[:1]),
            ValueError,
            r"shape \[2, 2\], not \[1, 2\]",
        ),
        (
            lambda: ladder.NVFP4Tensor(CODES, SCALES.to("meta")),
            ValueError,
            "cpu and scales on meta",
        ),
        (lambda: ladder.NVFP4Tensor(CODES, (-SCALES.float()).to(SCALES)), ValueError, "is -1.0"),
        (
            lambda: ladder.NVFP4Tensor(CODES, torch.full_like(SCALES, torch.nan)),
            ValueError,
            "is nan",
        ),
        (lambda: ladder.NVFP4Tensor(CODES, SCALES, torch.nan), ValueError, "tensor_scale is nan"),
        (lambda: ladder.NVFP4Tensor(CODES, SCALES, 1e39), ValueError, "inf in FP32"),
        (lambda: ladder.NVFP4Tensor(CODES, SCALES, torch.ones(2)), TypeError, "one number"),
        (lambda: ladder.quantize(block(1)).to(torch.float16), TypeError, "dequantize"),
        (lambda: ladder.quantize(block(1)).copy_(block(1)), TypeError, "ladder.quantize"),
        (
            lambda: ladder.quantize(block(1)).copy_(ladder.NVFP4Tensor(CODES, SCALES)),
            ValueError,
            "shape",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_without_a_network_the_weights_are_the_sample_and_say_so(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    matrix, origin = weights.real_weights()
    assert "could not be downloaded" in origin
    assert torch.equal(matrix, weights.sample_weights().matrix)
