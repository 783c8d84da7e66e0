"""`emulate_cuda` as a reader calls it, with good input and with bad."""

import pytest
import torch

import ladder
from common.runtime.toolchain import BuildError

SCALE = """#include <cuda_fp16.h>
namespace mine {
__device__ __forceinline__ void add(float* to, float value) {
  atomicAdd(to, value);
}
template <int STEP> __global__ void total(const half* x, float* y, float factor, long long n) {
  for (int i = threadIdx.x * STEP; i < n; i += 32 * STEP) add(y + OFFSET, factor * float(x[i]));
}
}
void host(const half* x, float* y) {
  mine::total<1><<<1, 32>>>(x, y, 1, 1);
  mine::total<2><<<1, 32>>>(x, y, 1, 1);
}
"""


def total(source=SCALE, kernel="total<2>", factor=0.5, n=100, words=2):
    x, y = torch.arange(100).half(), torch.zeros(words)
    launch = {"grid": 1, "block": 32, "args": [x, y, factor, n]}
    ladder.emulate_cuda(source, kernel=kernel, flags=["-DOFFSET=1"], **launch)
    return y[1]


def test_a_template_with_python_numbers():
    assert total() == sum(range(0, 100, 2)) / 2
    assert total(kernel="mine::total<1>", factor=2) == 2 * sum(range(100))


def test_what_cannot_be_launched_is_refused():
    with pytest.raises(ValueError, match=r"choose one kernel.*mine::total<1>"):
        total(kernel="total")
    with pytest.raises(ValueError, match=r"argument 3 is 1\.5"):
        total(n=1.5)
    with pytest.raises(FileNotFoundError, match=r"no file nowhere\.cu"):
        total("nowhere.cu")


def test_a_fault_names_the_users_lines_in_an_accented_folder(tmp_path, monkeypatch):
    path = tmp_path / "café noir" / "total.cu"
    path.parent.mkdir()
    path.write_text(SCALE, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ladder.KernelFault, match="out of bounds") as caught:
        total(path, words=1)
    assert "    café noir/total.cu:4: atomicAdd(to, value);" in str(caught.value)
    assert "called from café noir/total.cu:7: for (int i" in str(caught.value)


def test_nvccs_error_comes_through():
    with pytest.raises(BuildError, match=r'source\d+\.cu\(2\): error: identifier "z" is undefined'):
        ladder.emulate_cuda("__global__ void k(int* y) {\n *y = z; }", grid=1, block=1)


@pytest.mark.parametrize("slip", ["y[t] = a[t + 1]", "y[t] = b[t - 1]", "a[t + 1] = 0"])
def test_an_overrun_into_the_next_shared_array_is_out_of_bounds(slip):
    source = """__global__ void next(float* y) {
      __shared__ float a[32], b[32];
      int t = threadIdx.x;
      a[t] = b[t] = y[t];
      __syncwarp();
      SLIP;
      __syncwarp();
      y[t] += a[31 - t] + b[31 - t];
    }"""
    with pytest.raises(ladder.KernelFault, match="out of bounds") as caught:
        ladder.cuda_kernel(source.replace("SLIP", slip), "next", threads=32)(torch.zeros(32))
    assert slip in str(caught.value)
