# %% [markdown]
# # 01 · Read `%laneid`
#
# Three of step00's warps do their work in a single lane, since one thread is enough to start a copy
# or an MMA. It chose that lane as anyone would, with `threadIdx.x % 32 == 0`. The hardware also has
# a special register, `%laneid`, which holds a thread's number within its warp. Testing that picks
# the very same thread.

# %%
import ladder
from common.display import diagrams
from common.display.style import UNITS
from common.display.tables import Table
from ladder import evidence, show
from ladder.testing import count_sass

before, step = ladder.load("step00"), ladder.load("step01")
step.diff()

# %% [markdown]
# **Predict.** That is the whole change, and the test runs only a few times in the life of a warp.
# What did it do to the speed of the kernel in [the
# article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4)?
#
# <details><summary>Answer</summary>
#
# It went from 3.271 to 5.806 PFLOP/s. That is 77.5% faster, and by far the largest gain of the
# ladder.
#
# </details>
#
# Nothing in the algorithm can explain that, and the PTX differs only in those tests. So we must
# look one level down, at the SASS: the machine code that NVIDIA's assembler, ptxas, makes of the
# PTX.
#
# ## Instructions that belong to a warp
#
# An ordinary register, such as `R5`, has a value for each of 32 lanes. A *uniform* register, such
# as `UR5`, has one value for the whole warp. TMA and the tensor cores take their operands from
# uniform registers, since one instruction starts one copy or one MMA, however many lanes are
# running.
#
# PTX makes a different promise: *every* thread that reaches `tcgen05.mma` issues an MMA of its own.
# If ptxas knows that only one lane is running, the two agree. If it does not, it has to keep PTX's
# promise with a loop. It elects a lane, moves that lane's operands into uniform registers, strikes
# the lane off and issues its MMA. Then it goes round again while any lanes remain.

# %%
loop = ["elect a lane", "move its\noperands", "strike it off", "MMA", "branch back\nif any is left"]
diagrams.grid(
    "What the warp executes for one MMA",
    [[2, 0, 2, 1, 2], [-1, 0, -1, 1, -1]],
    [loop, ["", "move those that\nhave changed", "", "MMA", ""]],
    across="in order of issue",
    rows=["any number of lanes", "known to be one lane"],
    height=2.1,
    key={
        "needed": UNITS["MMA warps"],
        "the work": UNITS["tensor cores"],
        "the loop": UNITS["look here"],
    },
)

# %% [markdown]
# Here is that loop around step00's first MMA, which SASS calls `UTCOMMA`. `ELECT` picks the lane,
# each `R2UR` moves one of its registers to a uniform one, the two `PLOP3`s strike it off, and `BRA`
# branches back to the label.

# %%
evidence.sass_around(before, "UTCOMMA", before=11, after=1)

# %% [markdown]
# It always runs exactly once, and yet all of it must be issued for every MMA. With `%laneid` the
# loop goes, and the stage's two MMAs stand together:

# %%
evidence.sass_around(step, "UTCOMMA", before=2, after=3)

# %% [markdown]
# Every copy of scales, every commit and every TMA load had such a loop too. The few `ELECT`s that
# remain are outside the main loop.

# %%
evidence.sass_counts([before, step], "ELECT", "BRA", "R2UR")

# %% [markdown]
# ## Why can't ptxas see it?
#
# There is a tempting explanation. `threadIdx.x % 32 == 0` picks one lane only if the block has the
# right shape. In a block of 4 × 56 threads it holds in eight lanes of every warp, and so far we
# have not told ptxas our block's shape.
#
# That can be tested. The role `exact_threads` promises ptxas a block of exactly 224 × 1 threads.
#
# **Predict.** If the explanation is right, what will that promise do to step00's `ELECT`s?

# %%
Table(
    ["ELECTs in the SASS", "shape unknown", "shape known"],
    [
        [name, *(count_sass(s, "ELECT") for s in (each, each.but(exact_threads=True)))]
        for name, each in {"threadIdx.x % 32 == 0": before, "%laneid == 0": step}.items()
    ],
    "Counted.",
)

# %% [markdown]
# They should have fallen to the level of the second row. Only one goes, and it goes from both rows.
# So the explanation is wrong. With the shape known, ptxas has all that it needs for a proof, and it
# does not make one. All that we can say from outside is that it *recognises* some ways of choosing
# one lane, and that a remainder of the thread's index is not among them.
#
# That makes the gain easy to lose again. Join the test to another, as
# `(lane == 0) & (cluster == 0)`, and every `ELECT` comes back. So our kernel tests the lane in a
# branch of its own, and our tests look for `ELECT` in the main loop. Do the same in your kernels.

# %%
step.verify()

# %% [markdown]
# ## How can so few instructions matter?
#
# The tensor cores finish a stage's two MMAs in 256 cycles. In that time one warp must issue the
# next stage: nine copies of scales, two MMAs and two commits. That is thirteen loops of election.
# Each SASS instruction says how many cycles its warp must wait before the next, so `limits` can add
# them up.

# %%
show.bounds(before, step)

# %% [markdown]
# Before, issuing took about three times as long as the MMAs themselves, so the tensor cores stood
# idle, waiting to be told what to do. Now the warp has time to spare. No byte moves differently,
# and only this one bound has changed. The longest bar is now *bytes in flight*, which is the
# subject of [the next step](02_wider_stages.ipynb).

# %%
show.throughput(step)

# %% [markdown]
# The article tells the story a little differently, because its compiler behaved differently. There
# the change removed 848 lines of SASS, among them 135 `R2UR`s, and the article blames those moves
# together with the instructions that track which lanes are active. Our table shows a much smaller
# cut in lines and in moves. Only a GB300 can say how much our kernel gains.
#
# ## Exercise: a third way
#
# Choose one lane without reading `%laneid`, so that the main loop still has no loops of election.
# The starter tries a mask in place of the remainder, which does not help. But PTX has an
# instruction made for the job, whose name is close to one in the SASS above.
#
# `dsl.ptx` emits any instruction, with `$out` standing for its result. For example,
# `dsl.ptx("setp.eq.u32 $out, 1, 1;", out=dsl.Boolean)` returns a predicate. An instruction with two
# results writes them as `first|second`, and `_` discards one, so `_|$out` keeps only the second.

# %%
from common.device import dsl, thread
from ladder.step01.exercise import check


def one_lane():
    return thread.index() & 31 == 0


check(one_lane)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# The instruction is `elect.sync`. Its two results are the number of the chosen lane, and a
# predicate that is true in that lane alone.
#
# <details><summary>Hint 2</summary>
#
# After the results comes one operand: a mask of the lanes that take part, which for a whole warp is
# `0xffffffff`.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/01.py](solutions/01.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [00 A working tcgen05 kernel](00_a_working_kernel.ipynb) · [The map](README.md) · [02 K=256
# stages](02_wider_stages.ipynb) →
