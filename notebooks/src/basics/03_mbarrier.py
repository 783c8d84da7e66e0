# %% [markdown]
# # Basics 3 · An mbarrier's phases
#
# `__syncthreads()` waits for threads. TMA and the tensor cores are not threads, so they report to
# *mbarriers* instead. Every hand-over in the kernels to come goes through one.
#
# An mbarrier goes through *phases*, numbered from 0. A phase ends when it has had all its arrivals,
# and all the bytes that were announced to it. The barrier then resets itself, and the next phase
# begins.
#
# - `mbarrier.init(barrier, arrivals)` is `mbarrier.init`. It says how many arrivals end each phase.
# - `mbarrier.fence_inits()` is `fence.mbarrier_init`. It publishes the inits, and a
#   `thread.sync_cta()` must follow.
# - `mbarrier.arrive(barrier)` is `mbarrier.arrive`. It counts one arrival.
# - `mbarrier.arrive_expecting(barrier, byte_count)` is `mbarrier.arrive.expect_tx`. It counts one
#   arrival, and announces bytes.
# - `mbarrier.wait(barrier, parity)` is `mbarrier.try_wait.parity`, in a loop. It waits for a phase
#   to end, and counts as no arrival.
#
# So a barrier for TMA needs only one arrival, from the thread that announces the bytes, however
# many threads wait on it.
#
# ## Parity
#
# The hardware does not keep the phase's number. It keeps one bit, the number's *parity*.
# `wait(barrier, parity)` blocks while the current phase has that parity. **To wait for the end of
# phase n, pass `n % 2`.**

# %%
import torch

import ladder
from common.device import dsl, mbarrier, memory, thread, tma
from common.display import diagrams
from ladder import basics

# %%
passes = [[int(phase % 2 != parity) for phase in range(5)] for parity in (0, 1)]
diagrams.grid(
    "What a wait does in each phase",
    passes,
    [[("blocks", "passes at once")[each] for each in row] for row in passes],
    across="the barrier's current phase",
    rows=["wait(barrier, 0)", "wait(barrier, 1)"],
    height=2,
    key={"until this phase ends": "#D55E00", "the phase before has ended": "#56B4E9"},
)

# %% [markdown]
# A wrong parity therefore either waits for nothing, or waits for ever. On a GPU the first gives
# numbers that are wrong now and then, and the second hangs. The emulator reports both, with the
# line. It tracks what is ordered before what, so it finds a race even when the numbers come out
# right.
#
# ## Puzzle: sum each column
#
# `x` is an int32 matrix of 64 columns, and each of 64 threads sums one column. Shared memory has
# room for one box of 8 rows, and for one barrier. So go down the matrix a box at a time, and reuse
# both. `rows` need not be a multiple of 8.
#
# `memory.load_shared(address)` reads an int32. Think also about when the next box may overwrite
# this one. TMA takes another path to shared memory than threads do, so a barrier alone does not
# order its writes after their reads. `memory.fence_for_async_readers()`, which is
# `fence.proxy.async`, does that together with the barrier.


# %%
@ladder.kernel(threads=64, shared={"tile": 8 * 64 * 4, "landed": 8})
def column_sums(shared, x: ladder.TensorMap, out: torch.Tensor, rows: int):
    column = thread.index()
    # Your code: set up `shared.landed`.

    total = dsl.Int32(0)
    # Your code: for each box, load it, wait for it, and add this column's 8 values to `total`.

    memory.store_global_word(out + 4 * column, total)


def launch(x, out):
    column_sums(ladder.TensorMap(x, box=(8, 64)), out, x.shape[0])


verdict = basics.check_mbarrier(launch)
verdict

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The set-up is that of [the last puzzle](02_tma.ipynb): one thread calls `init` and `fence_inits`,
# and all call `thread.sync_cta()`. Do it once, before the loop.
#
# <details><summary>Hint 2</summary>
#
# Loop with `for step in range((rows + 7) // 8)`. Box number `step` is at `(0, 8 * step)`, and it
# ends phase `step` of the barrier. Rows past the end arrive as zeros.
#
# <details><summary>Hint 3</summary>
#
# Wait with parity `step % 2`. End each turn with `thread.sync_cta()`, or thread 0 starts the next
# load while the other warp still reads. Call `memory.fence_for_async_readers()` just
# before that barrier, or the next box can still overtake a read.
#
# </details></details></details>
#
# A solution is in [solutions/basics/03.py](../solutions/basics/03.py).

# %% [markdown]
# ## Look inside
#
# Once it is solved, this draws your barrier's phases. The threads spend most of their time waiting,
# which puzzle 9 mends.

# %%
x, out = torch.ones(40, 64, dtype=torch.int32), torch.zeros(64, dtype=torch.int32)
ladder.inspect(launch, x, out).draw_barriers() if verdict else None

# %% [markdown]
# ---
#
# ← [One TMA box](02_tma.ipynb) ·
# [The map](../README.md) ·
# [The swizzle](04_swizzle.ipynb) →
