"""Inputs that have broken other NVFP4 libraries, through every step."""

import threading

import pytest
import torch

import ladder
from common.nvfp4 import weights
from common.nvfp4.cases import Case, exact_case
from common.nvfp4.elements import E2M1_VALUES

E4M3 = torch.float8_e4m3fn
CODE_OF_ONE, SCALE_OF_ONE = 2, 0x38


def constant(rows, k, device, code=CODE_OF_ONE, scale=SCALE_OF_ONE):
    codes = torch.full((rows, k // 2), code * 0x11, dtype=torch.uint8, device=device)
    scales = torch.full((rows, k // 16), scale, dtype=torch.uint8, device=device)
    return ladder.NVFP4Tensor(codes, scales.view(E4M3))


def expected(a, b):
    return ladder.reference(a, b).half()


@pytest.mark.parametrize(("m", "k"), [(1, 64), (129, 64), (130, 96), (130, 464)])
def test_ones_sum_to_k(step, device, m, k):
    c = step(constant(m, k, device), constant(128, k, device))
    assert (c.shape, c.dtype) == ((m, 128), torch.float16)
    assert (c == k).all()


def test_zeros(step, device):
    zeros = ladder.quantize(torch.zeros(3, 32, device=device))
    assert not step(zeros, constant(5, 32, device)).any()


@pytest.mark.parametrize("as_b", [False, True], ids=["in A", "in B"])
def test_every_scale_times_every_code(step, device, as_b):
    scale, code = torch.cartesian_prod(torch.arange(127), torch.arange(16)).to(torch.uint8).T
    codes, scales = (code * 0x11)[:, None].repeat(1, 8), scale[:, None].contiguous().view(E4M3)
    every, ones = ladder.NVFP4Tensor(codes, scales).to(device), constant(1, 16, device)
    c = step(ones, every) if as_b else step(every, ones)
    values = torch.tensor(E2M1_VALUES)[code.int()] * scales[:, 0].float()
    assert torch.equal(c.flatten().cpu().float(), 16 * values)


def test_the_smallest_scale(step, device):
    assert step(constant(1, 64, device, code=7, scale=1), constant(1, 64, device)).item() == 0.75


def test_tensor_scales_apply_before_narrowing(step, device):
    ones = ladder.quantize(torch.ones(2, 64, device=device))
    assert (ones.scales.float() * 6 == 2688).all()  # So the accumulator is 462,422,016.
    assert (step(ones, ones) == 64).all()


def one_byte_off(tensor):
    buffer = tensor.new_empty(tensor.numel() + 1)
    return buffer[1:].view(tensor.shape).copy_(tensor)


def transposed(tensor):
    return tensor.T.contiguous().T


def column_slice(tensor):
    return torch.cat([tensor, tensor, tensor], dim=1)[:, tensor.shape[1] : 2 * tensor.shape[1]]


@pytest.mark.parametrize("view", [one_byte_off, transposed, column_slice])
@pytest.mark.parametrize("k", [48, 64])
def test_views_equal_their_contiguous_copies(step, device, view, k):
    case = exact_case(20, 24, k, device=device)
    a, b = (
        ladder.NVFP4Tensor(
            view(x.codes), view(x.scales.view(torch.uint8)).view(E4M3), x.tensor_scale
        )
        for x in (case.a, case.b)
    )
    assert torch.equal(step(a, b), expected(case.a, case.b))


def test_a_row_repeated_by_a_zero_stride(step, device):
    case = exact_case(1, 24, 64, device=device)
    a = ladder.NVFP4Tensor(case.a.codes.expand(9, -1), case.a.scales.expand(9, -1), 0.5)
    assert torch.equal(step(a, case.b), expected(case.a, case.b).expand(9, -1))


@pytest.mark.parametrize(
    "shape",
    [(0, 32, 32), (32, 0, 32), (3, 5, 0), (1, 32, 32), (2, 32, 32), (31, 32, 32), (129, 129, 32)],
    ids=str,
)
@pytest.mark.parametrize("margin", [16, 3])
def test_small_shapes_leave_the_bytes_around_c_alone(step, device, shape, margin):
    (m, n, _), case = shape, exact_case(*shape, device=device)
    memory = torch.full((m * n + 2 * margin,), 777.0, dtype=torch.float16, device=device)
    out = memory[margin:-margin].view(m, n)
    assert step(case.a, case.b, out=out) is out
    assert torch.equal(out, expected(case.a, case.b))
    assert (torch.cat([memory[:margin], memory[-margin:]]) == 777).all()


def test_edits_between_calls_take_effect(step, device):
    a, b = constant(2, 32, device), constant(2, 32, device)
    assert (step(a, b) == 32).all()
    a.scales.view(torch.uint8).fill_(0x40)
    b.tensor_scale *= 3
    assert (step(a, b) == 192).all()


def test_real_weights(step, device):
    w = weights.sample_weights().matrix.to(device)
    x = torch.randn(70, w.shape[1], generator=torch.Generator().manual_seed(0)).to(device)
    a, b = ladder.quantize(x), ladder.quantize(w)
    c = step(a, b)
    Case("real", a, b).check(c)
    assert (c - x @ w.T).norm() / (x @ w.T).norm() < 0.15


def test_copy_reaches_the_arguments_of_a_launch_made_earlier(step):
    """A CUDA graph replays recorded arguments. So does this, with no GPU."""
    from common.runtime.operands import Problem

    old, new = exact_case(20, 32, 64, seed=1), exact_case(20, 32, 64, seed=2)
    new.a.tensor_scale = 2.0
    c = torch.full((20, 32), torch.nan, dtype=torch.float16)
    launches = step.roles.plan(Problem(old.a, old.b, c, sm_count=2))
    old.a.copy_(new.a)
    for launch in launches:
        ladder.emulate(step.ptx_of(launch.kernel.name), **launch.settings())
    assert torch.equal(c, expected(new.a, old.b))


@pytest.mark.parametrize("k", [256, 272], ids=["aligned", "padded"])
@pytest.mark.parametrize("warm", [True, False])
def test_a_cuda_graph_sees_new_values(step, gpu, k, warm):
    old, new = (exact_case(300, 200, k, seed, gpu.device) for seed in (1, 2))
    new.a.tensor_scale = 2.0
    step(*((old.a, old.b) if warm else (new.a, new.b)))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = step(old.a, old.b)
    old.a.copy_(new.a)
    c.fill_(torch.nan)
    graph.replay()
    assert torch.equal(c, expected(new.a, old.b))
    assert torch.equal(step(old.a, old.b), c)


def test_runs_on_the_current_stream(step, gpu):
    a, b, stream = constant(256, 256, "cuda"), constant(256, 256, "cuda"), torch.cuda.Stream()
    step(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        a.codes.fill_(0x44)  # A launch on any other stream would come before this.
        c = step(a, b)
    stream.synchronize()
    assert (c == 512).all()


def test_runs_from_a_new_thread(step, gpu):
    a, results = constant(16, 32, "cuda"), []
    thread = threading.Thread(target=lambda: results.append(step(a, a)))
    thread.start()
    thread.join()
    assert (results[0] == 32).all()


def test_an_output_of_more_than_two_to_the_31_values(step, gpu):
    c = step(constant(65_664, 128, "cuda"), constant(32_768, 128, "cuda"))
    assert (c[-1] == 128).all()
    assert (c[::97] == 128).all()
