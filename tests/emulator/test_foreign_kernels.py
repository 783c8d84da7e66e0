"""Ordinary kernels, compiled by nvcc and by the DSL, that use none of our wrappers."""

from pathlib import Path

import numpy as np
import pytest
import torch

import ladder


@pytest.fixture(params=["learner.ptx", "learner_fast_math.ptx"])
def launch(request):
    ptx = Path(__file__).parent / "cuda" / request.param
    torch.manual_seed(0)

    def run(kernel, grid, block, *args):
        args = [np.int32(arg) if isinstance(arg, int) else arg for arg in args]
        ladder.emulate(
            ptx.read_text(), kernel=kernel, grid=grid, block=block, args=args, strict=True
        )

    return run


def test_tiled_sgemm(launch):
    a, b, c = (
        torch.randint(-9, 9, (20, 40)).float(),
        torch.randint(-9, 9, (40, 35)).float(),
        torch.empty(20, 35),
    )
    launch("tiled_sgemm", (3, 2), (16, 16), a, b, c, 20, 35, 40)
    assert torch.equal(c, a @ b)


def test_histogram(launch):
    data = torch.randint(256, (1000,), dtype=torch.uint8)
    bins, odd = torch.zeros(64, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    launch("histogram", 3, 96, data, 1000, bins, odd)
    assert bins.tolist() == (data % 64).bincount(minlength=64).tolist()
    assert odd == (data & 1).sum()


def test_softmax(launch):
    x, y = torch.randn(4, 32), torch.empty(4, 32)
    launch("softmax_rows", 4, 32, x, y)
    torch.testing.assert_close(y, x.softmax(dim=1))


def test_local_and_constant_memory(launch):
    items, out = (
        torch.randint(-999, 999, (40, 12), dtype=torch.int16),
        torch.empty(40, 12, dtype=torch.int64),
    )
    launch("sort_and_scale", 1, 40, items, out, 12)
    assert torch.equal(out, items.sort().values * torch.tensor([1, -3, 5_000_000_000, 7] * 3))


def test_distributed_shared_memory(launch):
    x, y = torch.rand(2, 2, 32).double(), torch.empty(2, 2, 32).double()
    launch("swap_halves", 4, 32, x, y)
    assert np.array_equal(y, np.sqrt(x.flip(1).numpy()))


def test_calls_printf_and_assert(launch, capsys):
    out = torch.zeros(4, dtype=torch.int32)
    launch("chatty", 1, 4, torch.tensor([1, 6, 27, 7], dtype=torch.int32), out)
    assert out.tolist() == [0, 8, 111, 16]
    assert capsys.readouterr().out == "lane  2: 0x1b, -135000000000, 3.38%\n"
    with pytest.raises(ladder.KernelFault, match=r"lane 1 fails the assertion `n > 0`"):
        launch("chatty", 1, 2, torch.tensor([1, 0], dtype=torch.int32), out)


def axpy():
    import cutlass
    from cutlass import cute

    @cute.kernel
    def kernel(x: cute.Tensor, y: cute.Tensor, factor: cutlass.Float32, extra: cutlass.Constexpr):
        index = cute.arch.block_idx()[0] * 64 + cute.arch.thread_idx()[0]
        if index < cute.size(x) + extra:
            y[index] = factor * x[index] + y[index]
        if index == 99:
            cute.printf("y[{}] = {}", index, y[index])

    @cute.jit
    def host(x: cute.Tensor, y: cute.Tensor, extra: cutlass.Constexpr, factor: cutlass.Float32):
        kernel(x, y, factor, extra).launch(
            grid=[cute.ceil_div(cute.size(x), 64), 1, 1], block=[64, 1, 1]
        )

    return host


def test_a_cute_function_on_torch_tensors(capsys):
    x, y = torch.arange(100.0), torch.ones(100)
    counters = ladder.emulate_cute(axpy(), x, y, 0, 3.0, target="sm_90a")
    assert torch.equal(y, 3 * x + 1)
    assert counters["global_store_instructions"] == 4
    assert "y[99] = 298.000000" in capsys.readouterr().out


def test_a_cute_function_that_was_compiled_beforehand(tmp_path):
    from cutlass import cute
    from cutlass.cute.runtime import from_dlpack

    x, y = torch.arange(100.0), torch.ones(100)
    views = from_dlpack(x), from_dlpack(y)
    options = f"--gpu-arch sm_120a --keep-ptx --dump-dir '{tmp_path}'"
    compiled = cute.compile(axpy(), *views, 0, 1.0, options=options)
    ladder.emulate_cute(compiled, x, y, 2.0)
    ladder.emulate_cute(compiled, *views, 5.0, tensors=[x, y])
    assert torch.equal(y, 7 * x + 1)


def test_a_fault_in_a_cute_function_names_its_line():
    with pytest.raises(ladder.KernelFault, match=r"out of bounds(.|\n)*y\[index\] = factor"):
        ladder.emulate_cute(axpy(), torch.ones(100), torch.ones(100), 1, 3.0, target="sm_90a")


def test_cute_needs_a_target():
    with pytest.raises(ValueError, match="sm_100a"):
        ladder.emulate_cute(axpy(), torch.ones(4), torch.ones(4), 0, 3.0)
