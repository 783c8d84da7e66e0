# %% [markdown]
# # Basics 9 · A producer and a consumer
#
# With one buffer, the tensor cores wait for every load. The mend is the double buffering of a CUDA
# matmul, taken further: a *ring* of several *slots*, and two warps that go round it at their own
# pace. The *producer* only loads, and the *consumer* only multiplies. Giving each warp one job is
# called *warp specialisation*.
#
# Each slot has two mbarriers:
#
# - `ready[slot]` says that the tiles have landed. The producer's `mbarrier.arrive.expect_tx` and
#   TMA's bytes end its phase, and the consumer waits for it.
# - `free[slot]` says that the MMAs have read them. The consumer's `tcgen05.commit` ends its phase,
#   and the producer waits for it.
#
# CUTLASS calls the ring a *pipeline*, its slots *stages*, and the two barriers *full* and *empty*.
# Here is the ring in the kernel that these puzzles lead to. Several loads are always on their way,
# so the tensor cores seldom wait.

# %%
import torch
from IPython.display import display

import ladder
from common.device import dsl, mbarrier, tcgen05, thread, tma
from common.device.shared import Buffer
from common.display import diagrams
from ladder import basics
from ladder.basics.given import allocate_tmem, free_tmem, write_result

# %%
a, b = (ladder.quantize(torch.randn(256, 3072)) for _ in range(2))
run = ladder.inspect(ladder.load("step00"), a, b, stop_at="tcgen05.load")
run.draw_ring("operands")

# %% [markdown]
# ## Laps
#
# With three slots, step `s` uses slot `s % 3`, on *lap* `s // 3`. Each lap is one phase of both of
# that slot's barriers.
#
# The consumer waits for this lap's `ready`. The producer waits for the `free` of the lap *before*.
# On lap 0 there is none, and no special case is needed, because a new barrier lets parity 1 through
# at once. Write that parity as `(lap + 1) % 2`, since `%` works as in C, and `(lap - 1) % 2` is -1
# on lap 0.

# %%
laps = [step // 3 for step in range(8)]
diagrams.grid(
    "Eight steps on a ring of three slots",
    [laps] * 4,
    [
        [step % 3 for step in range(8)],
        laps,
        [f"ready,\nphase {lap}" for lap in laps],
        [f"free,\nphase {lap - 1}" if lap else "nothing" for lap in laps],
    ],
    across="step",
    rows=["slot", "lap", "the consumer needs", "the producer needs"],
    height=2.8,
)

# %% [markdown]
# `Buffer(slot_bytes, slots)` declares an array in shared memory, and `shared.a[slot]` is the
# address of one slot. The work of a step is given:

# %%
SLOTS, CODE_BYTES, SCALE_BYTES = 3, 128 * 128, 4 * 512
SHARED = {
    "a": Buffer(CODE_BYTES, SLOTS),
    "b": Buffer(CODE_BYTES, SLOTS),
    "a_scales": Buffer(SCALE_BYTES, SLOTS),
    "b_scales": Buffer(SCALE_BYTES, SLOTS),
    "ready": Buffer(8, SLOTS, align=8),
    "free": Buffer(8, SLOTS, align=8),
    "done": 8,
    "tmem_address": 4,
}


def load_step(shared, a, a_scales, b, b_scales, step, slot):
    """Announce one step's bytes on the slot's `ready` barrier, and start its loads."""
    ready = shared.ready[slot]
    mbarrier.arrive_expecting(ready, 2 * (CODE_BYTES + SCALE_BYTES))
    tma.load(shared.a[slot], a, (128 * step, 0), ready)
    tma.load(shared.b[slot], b, (128 * step, 0), ready)
    tma.load(shared.a_scales[slot], a_scales, (0, 0, 4 * step, 0), ready)
    tma.load(shared.b_scales[slot], b_scales, (0, 0, 4 * step, 0), ready)


def multiply_step(shared, tmem, step, slot):
    """Issue the copies and MMAs of one step, from the tiles in this slot."""
    a_scales, b_scales = shared.a_scales[slot], shared.b_scales[slot]
    tcgen05.fence_after_wait()
    instruction = tcgen05.instruction_descriptor(m=128, n=128, k=64)
    for i in range(4):
        a_column, b_column = tmem + 128 + 4 * i, tmem + 144 + 4 * i
        tcgen05.copy_scales(a_column, tcgen05.scale_descriptor(a_scales, 512 * i), cta_group=1)
        tcgen05.copy_scales(b_column, tcgen05.scale_descriptor(b_scales, 512 * i), cta_group=1)
        a_tile = tcgen05.operand_descriptor(shared.a[slot], 32 * i)
        b_tile = tcgen05.operand_descriptor(shared.b[slot], 32 * i)
        accumulate = (step > 0) | (i > 0)
        tcgen05.mma(tmem, a_tile, b_tile, instruction, a_column, b_column, accumulate, cta_group=1)


def maps_of(operand):
    """The tensor maps of an operand's codes and of its scales."""
    atoms = operand.repacked_scales()
    return (
        ladder.TensorMap(operand.codes, box=(128, 128), swizzle=128),
        ladder.TensorMap(atoms.view(*atoms.shape[:2], 4, 128), box=(1, 4, 4, 128)),
    )


# %% [markdown]
# ## Puzzle: two loops
#
# The CTA now has six warps. Warps 0 to 3 only write the result. Write the producer's loop, and the
# consumer's. The consumer should never wait for its own MMAs.

# %%
Map = ladder.TensorMap
CONSUMER, PRODUCER = 4 * 32, 5 * 32  # The first thread of warp 4, and of warp 5.


@ladder.kernel(threads=6 * 32, shared=SHARED)
def ring(shared, a: Map, a_scales: Map, b: Map, b_scales: Map, c: torch.Tensor, steps: int):
    if thread.index() == 0:
        for i in dsl.range_constexpr(SLOTS):
            mbarrier.init(shared.ready[i], 1)
            mbarrier.init(shared.free[i], 1)
        mbarrier.init(shared.done, 1)
        mbarrier.fence_inits()
    tmem = allocate_tmem(shared.tmem_address, 256)

    if thread.index() == PRODUCER:
        pass  # Your code: for each step, wait until its slot is free, and `load_step`.
    elif thread.index() == CONSUMER:
        # Your code: for each step, wait until its slot is ready, `multiply_step`, and free it.
        tcgen05.commit(shared.done, cta_group=1)
    elif thread.index() < 128:
        mbarrier.wait(shared.done, 0)
        write_result(tmem, c)
    free_tmem(tmem, 256)


def launch(a, b, c):
    ring(*maps_of(a), *maps_of(b), c, (a.shape[1] + 255) // 256)


verdict = basics.check_ring(launch)
verdict

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Both loops are `for step in range(steps)`, and both begin with
# `slot, lap = step % SLOTS, step // SLOTS`.
#
# <details><summary>Hint 2</summary>
#
# The consumer waits on `shared.ready[slot]` with parity `lap % 2`. It frees the slot with
# `tcgen05.commit`. A plain `mbarrier.arrive` would say so before the MMAs had read anything.
#
# <details><summary>Hint 3</summary>
#
# The producer waits on `shared.free[slot]` for phase `lap - 1`, whose parity is `(lap + 1) % 2`.
#
# </details></details></details>
#
# A solution is in [solutions/basics/09.py](../solutions/basics/09.py).

# %% [markdown]
# ## Look inside
#
# Once it is solved, this draws your ring. Try it with `SLOTS` at 2 and at 5. If it deadlocks,
# `ladder.inspect(launch, a, b, torch.zeros(128, 128)).barriers()` lists each barrier's phase, and
# who waits for it.

# %%
a, b = (ladder.quantize(torch.randn(128, 3072)) for _ in range(2))
if verdict:
    run = ladder.inspect(launch, a, b, torch.zeros(128, 128), stop_at="tcgen05.load")
    display(run.draw_ring("ready", "free"))

# %% [markdown]
# ---
#
# ← [A loop over K](08_k_loop.ipynb) ·
# [The map](../README.md) ·
# [A pair of CTAs](10_pair.ipynb) →
