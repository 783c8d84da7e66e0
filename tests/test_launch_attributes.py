"""Preferred clusters in the emulator, and a driver that refuses them or the L2's set-aside."""

import contextlib
from unittest import mock

import pytest
import torch

import ladder
from common.runtime import gpu
from common.runtime.gpu import Gpu
from ladder import arms
from tests.emulator.kernels import run

driver = pytest.importorskip("cuda.bindings.driver")
GPU = Gpu(0, "a pretend GB300", (10, 3), 152, 128 << 20)
OK, REFUSED = driver.CUresult.CUDA_SUCCESS, driver.CUresult.CUDA_ERROR_INVALID_VALUE
WHERE_AM_I = """.version 8.8
.target sm_100a
.address_size 64
.visible .entry k(.param .u64 out) {
    .reg .b32 cta, size, rank;
    .reg .b64 at;
    ld.param.u64 at, [out];
    mov.u32 cta, %ctaid.x; mov.u32 size, %cluster_nctarank; mov.u32 rank, %cluster_ctarank;
    mad.wide.u32 at, cta, 8, at;
    st.global.v2.u32 [at], {size, rank};
}"""


def cluster_sizes(target="sm_100a", **options):
    """Of six teams of 16 CTAs, on a GPU that has room for two."""
    out = torch.zeros(6, 16, 2, dtype=torch.int32)
    launch = {"grid": 96, "block": 1, "cluster": 2, "preferred_cluster": 16, "sm_count": 40}
    ladder.emulate(WHERE_AM_I.replace("sm_100a", target), args=[out], **launch, **options)
    sizes, ranks = out.unbind(2)
    assert torch.equal(sizes, sizes[:, :1].expand(6, 16))
    assert torch.equal(ranks, torch.arange(16) % sizes)
    return tuple(sizes[:, 0].tolist())


def test_the_seed_decides_which_teams_get_the_preferred_cluster():
    mixes = [cluster_sizes(seed=seed) for seed in range(4)]
    assert all(set(mix) == {2, 16} for mix in mixes)
    assert len(set(mixes)) > 2
    assert cluster_sizes(seed=3) == mixes[3]
    assert cluster_sizes(placement="preferred") == (16,) * 6
    assert cluster_sizes(placement="fallback") == (2,) * 6
    assert cluster_sizes("sm_90a", placement="preferred") == (2,) * 6  # As an H100 does.
    with pytest.raises(ValueError, match="placement is 'wide'"):
        run("", placement="wide")


@pytest.fixture
def cuda(monkeypatch):
    """The driver's own types, with its calls replaced."""
    fake = mock.Mock(wraps=driver)
    for name in ("CUlaunchAttributeID", "CUfunction_attribute", "CUlimit"):
        setattr(fake, name, getattr(driver, name))
    for name in ("cuCtxSetCurrent", "cuFuncSetAttribute", "cuCtxResetPersistingL2Cache"):
        getattr(fake, name).return_value = (OK,)
    fake.cuCtxGetLimit.return_value = (OK, 7)
    fake.cuGetErrorString.return_value = (OK, b"refused")
    monkeypatch.setattr(gpu, "driver", lambda: fake)
    for name in ("_context", "_load", "current_stream"):
        monkeypatch.setattr(gpu, name, lambda *args: 0)
    monkeypatch.setattr(gpu, "_refused_clusters", set())
    monkeypatch.setattr(arms, "_refusers", set())
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    return fake


def launch():
    gpu.execute(b"", "k", GPU, grid=16, block=32, args=[], cluster=2, preferred_cluster=16)


def test_a_refused_cluster_falls_back_with_one_warning(cuda):
    attempts = []

    def refuse_wide(config, *rest):
        attempts.append(config.numAttrs)
        return (REFUSED if config.numAttrs == 2 else OK,)

    cuda.cuLaunchKernelEx.side_effect = refuse_wide
    with pytest.warns(UserWarning, match="refuses clusters of 16 CTAs") as warned:
        launch()
        launch()
    assert (attempts, len(warned)) == ([2, 1, 1], 1)


def test_a_launch_that_fails_for_another_reason_still_raises(cuda):
    cuda.cuLaunchKernelEx.return_value = (REFUSED,)
    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_VALUE"):
        launch()
    assert not gpu._refused_clusters


def test_the_set_aside_is_put_back_even_after_an_error(cuda):
    cuda.cuCtxSetLimit.return_value = (OK,)
    with pytest.raises(KeyError), arms.persisting_l2(GPU, 48 << 20):
        raise KeyError
    assert [call.args[1] for call in cuda.cuCtxSetLimit.call_args_list] == [48 << 20, 7]


@pytest.mark.parametrize(("number", "mib"), [(9, 0), (31, 48), (33, 40)])
def test_a_step_is_timed_with_the_set_aside_of_its_shape(number, mib, monkeypatch):
    asked = []
    monkeypatch.setattr(arms, "current_gpu", lambda: GPU)
    monkeypatch.setattr(arms, "persisting_l2", lambda gpu, size: asked.append(size))
    arms.step_arm(ladder.load(number)).while_timed((16384, 16384, 16384))
    assert asked == [mib << 20]


def test_a_refused_set_aside_warns_once_and_changes_nothing(cuda):
    cuda.cuCtxSetLimit.return_value = (REFUSED,)
    with pytest.warns(UserWarning, match="refuses to set 48 MiB") as warned:
        for _ in range(2):
            with arms.persisting_l2(GPU, 48 << 20):
                pass
    assert (cuda.cuCtxSetLimit.call_count, len(warned)) == (1, 1)
