# %% [markdown]
# # Basics 8 · A loop over K
#
# A real K is in the thousands, and does not fit in shared memory. So walk along it in *steps* of
# 256, as a tiled CUDA matmul does. The sums stay in TMEM throughout, because every MMA but the very
# first has its `accumulate` operand set:
#
# ```
# tcgen05.mma... [d], a, b, instruction, [a_scales], [b_scales], accumulate;
# tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [barrier];
# ```
#
# One thread can run the whole loop, since all it does is start work and wait for it. The same step
# has a different coordinate in each tensor map:

# %%
import torch
from IPython.display import display

import ladder
from common.device import mbarrier, tcgen05, thread, tma
from common.display import diagrams
from ladder import basics
from ladder.basics.given import allocate_tmem, free_tmem, write_result

# %%
units = {"values": 256, "bytes of codes": 128, "atoms of scales": 4}
diagrams.grid(
    "K = 1056 in five steps. TMA fills the rest of the last with zeros",
    [[0, 0, 0, 0, 1]] * 3,
    [[f"from {step * size}" for step in range(5)] for size in units.values()],
    across="step",
    rows=list(units),
    height=2.2,
    key={"a whole step": "#0072B2", "32 values, then zeros": "#D55E00"},
)

# %% [markdown]
# There are two hand-overs in each step. The MMAs must not start before the tiles have landed. And
# the next step's loads must not start while the tensor cores still read these tiles, which they do
# long after `tcgen05.mma` has returned.
#
# Here is the last puzzle's answer, as functions:


# %%
def multiply_step(tmem, a, b, a_scales, b_scales, step):
    """Issue the copies and MMAs of one step, from the tiles at these shared addresses."""
    tcgen05.fence_after_wait()
    instruction = tcgen05.instruction_descriptor(m=128, n=128, k=64)
    for i in range(4):  # With no `@dsl.jit`, a loop runs while compiling.
        a_column, b_column = tmem + 128 + 4 * i, tmem + 144 + 4 * i
        tcgen05.copy_scales(a_column, tcgen05.scale_descriptor(a_scales, 512 * i), cta_group=1)
        tcgen05.copy_scales(b_column, tcgen05.scale_descriptor(b_scales, 512 * i), cta_group=1)
        a_tile = tcgen05.operand_descriptor(a, 32 * i)
        b_tile = tcgen05.operand_descriptor(b, 32 * i)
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
# ## Puzzle: any K
#
# Write the loop, with three barriers. `landed` counts each step's bytes, `used` tells when a step's
# MMAs have finished, and `done` tells the other threads when all have. `k` counts values,
# and need not be a multiple of 256.
#
# Those threads cannot wait on `used`. A wait sees only a parity, so a thread that has not followed
# every phase cannot tell the last from the first.

# %%
CODE_BYTES, SCALE_BYTES = 128 * 128, 4 * 512
SHARED = {"a": CODE_BYTES, "b": CODE_BYTES, "a_scales": SCALE_BYTES, "b_scales": SCALE_BYTES}
Map = ladder.TensorMap


@ladder.kernel(threads=128, shared={**SHARED, "landed": 8, "used": 8, "done": 8, "tmem_address": 4})
def k_loop(shared, a: Map, a_scales: Map, b: Map, b_scales: Map, c: torch.Tensor, k: int):
    if thread.index() == 0:
        mbarrier.init(shared.landed, 1)
        mbarrier.init(shared.used, 1)
        mbarrier.init(shared.done, 1)
        mbarrier.fence_inits()
    tmem = allocate_tmem(shared.tmem_address, 256)

    if thread.index() == 0:
        # Your code: for each step, load four boxes, wait, `multiply_step`, and wait for its MMAs.
        tcgen05.commit(shared.done, cta_group=1)
    mbarrier.wait(shared.done, 0)
    write_result(tmem, c)
    free_tmem(tmem, 256)


def launch(a, b, c):
    k_loop(*maps_of(a), *maps_of(b), c, a.shape[1])


verdict = basics.check_k_loop(launch)
verdict

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# There are `(k + 255) // 256` steps. Each begins as [the last puzzle](07_scales.ipynb) did:
# announce the bytes of all four boxes on `shared.landed`, start the loads, and wait.
#
# <details><summary>Hint 2</summary>
#
# The codes are at `(128 * step, 0)`, and the scales at `(0, 0, 4 * step, 0)`.
#
# <details><summary>Hint 3</summary>
#
# After `multiply_step`, call `tcgen05.commit(shared.used, cta_group=1)` and wait on that barrier.
# Each step is one phase of both barriers, so both waits have parity `step % 2`.
#
# </details></details></details>
#
# A solution is in [solutions/basics/08.py](../solutions/basics/08.py).

# %% [markdown]
# ## Look inside
#
# Once it is solved, this draws when TMA and the tensor cores are busy. They take turns, and both
# stand idle while a load is on its way. That is the next puzzle.

# %%
if verdict:
    a, b = (ladder.quantize(torch.randn(128, 1024)) for _ in range(2))
    trace = ladder.inspect(launch, a, b, torch.zeros(128, 128)).counters.trace
    units = {"TMA": "TMA", "tensor cores": "tensor cores", "warp 1": "write_result's stores"}
    display(diagrams.timeline("Four steps, with one buffer", trace, units))

# %% [markdown]
# ---
#
# ← [Block scales](07_scales.ipynb) ·
# [The map](../README.md) ·
# [A producer and a consumer](09_ring.ipynb) →
