"""Forms that other people's kernels use, and how one that is not modelled is refused."""

import pytest
import torch

import ladder
from common.emulator.locations import Locations
from common.paths import ROOT
from tests.emulator.kernels import run
from tests.emulator.probes import PROBES
from tests.emulator.probes.matrices import names, vector
from tests.emulator.probes.probe import Probe, save, wait

ALLOCATE = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [smem], 32;"
FREE = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 0, 32;"
# Lane t, column c of TMEM holds 256 t + c.
FILL = "".join(f"mad.lo.u32 %r{20 + column}, t, 256, {column};" for column in range(32))
FILL += f"mov.b32 %r70, 0; tcgen05.st.sync.aligned.32x32b.x32.b32 [%r70], {vector(20, 32)};"
FILL += "tcgen05.wait::st.sync.aligned;"


def read_tmem(form, count, lane=0, operand=""):
    load = f"tcgen05.ld.sync.aligned.{form}.b32 {vector(0, count)}, [%r70+{lane << 16}]{operand};"
    body = ALLOCATE + FILL + load + "tcgen05.wait::ld.sync.aligned;" + save(*names(0, count)) + FREE
    return run(body, words=32 * count, target="sm_100a")[0].view(32, count)


def test_tmem_lanes_wrap_at_128():
    assert torch.equal(read_tmem("32x32b.x2", 2, lane=128), read_tmem("32x32b.x2", 2))


@pytest.mark.parametrize(
    ("form", "operand", "thread_5"),
    [
        # Each (lane, column), worked out from the layouts in CUTLASS's copy_traits_sm100.hpp.
        ("16x64b.x2", "", [(9, 0), (9, 2)]),
        ("16x128b.x2", "", [(1, 1), (9, 1), (1, 5), (9, 5)]),
        ("16x256b.x2", "", [(lane, c + i) for c in (2, 10) for lane in (1, 9) for i in (0, 1)]),
        ("16x32bx2.x2", ", 2", [(5, 0), (5, 1)]),
    ],
)
def test_each_shape_reads_every_word_of_half_a_quarter_once(form, operand, thread_5):
    count = len(thread_5)
    words = read_tmem(form, count, lane=16, operand=operand) - 16 * 256
    assert [divmod(word, 256) for word in words[5].tolist()] == thread_5
    expected = [256 * lane + column for lane in range(16) for column in range(2 * count)]
    assert sorted(words.flatten().tolist()) == expected


def test_packing_takes_the_low_halves_of_two_columns():
    low = read_tmem("32x32b.x4", 4)
    assert torch.equal(read_tmem("32x32b.x2.pack::16b", 2), low[:, ::2] | low[:, 1::2] << 16)


def test_tma_may_overwrite_what_an_allocation_wrote_with_no_proxy_fence():
    body = f"""{ALLOCATE} setp.eq.u32 %p0, t, 0; @%p0 mbarrier.init.shared.b64 [bar], 1; bar.sync 0;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;
    @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [smem], [in], 16, [bar];
    {wait()} ld.shared.b32 %r0, [smem+12]; {save("%r0")} {FREE}"""
    assert run(body, target="sm_100a")[0][0] == 3


def test_an_edited_tensor_map_must_be_acquired():
    probe = PROBES["TMA load through an edited map of bytes"]
    body = probe.body.replace("fence.proxy.tensormap::generic.acquire.gpu [%d0], 128;", "")
    with pytest.raises(ladder.KernelFault, match=r"missing proxy fence.*tensormap"):
        Probe(probe.name, body, probe.out_bytes).emulated()


def test_an_index_past_the_branch_targets_is_a_fault():
    with pytest.raises(ladder.KernelFault, match="lane 2 branches to target 2 of 2"):
        run("TABLE: .branchtargets A, B; brx.idx t, TABLE; A: B:")


def test_one_error_lists_every_form_that_is_not_modelled():
    with pytest.raises(ladder.PtxError) as caught:
        run("vadd.u32 t, t, t;\npmevent 1;\nvadd.u32 t, t, 1;\nld.global.nonsense.b32 t, [in];")
    assert [line.split("`")[1] for line in str(caught.value).splitlines()] == [
        "vadd.u32",
        "pmevent",
        "ld.global.nonsense.b32",
    ]


def test_a_descriptor_that_is_not_modelled_is_no_fault_of_the_kernels():
    sparse_with_half_sums = 8 << 24 | 1 << 17 | 1 << 2
    body = f"""mov.b32 %r0, 0; setp.eq.u32 %p0, t, 0; mov.b64 %d0, {1 << 46};
    @%p0 tcgen05.mma.cta_group::1.kind::f16 [%r0], %d0, %d0, {sparse_with_half_sums}, %p0;"""
    with pytest.raises(ladder.PtxError, match=r"PTX line.*sparse operands, an FP16 accumulator"):
        run(body, target="sm_100a")


@pytest.mark.parametrize(
    "body",
    ["{" * 5000 + "}" * 5000, f"mov.b32 t, {'{' * 5000}t{'}' * 5000};"],
    ids=["blocks", "operands"],
)
def test_deep_nesting_is_refused(body):
    with pytest.raises(ladder.PtxError, match="nested"):
        run(body)


def test_a_checkout_under_an_accented_folder_is_cited_by_relative_paths(monkeypatch):
    monkeypatch.setattr("common.emulator.locations.ROOT", ROOT.with_name("é"))
    locations = Locations([rf'.file 1 "{ROOT.parent}/\303\251/ladder/step00/kernel.py"'])
    locations.note(".loc 1 7 0")
    assert locations.line == ("ladder/step00/kernel.py", 7)
