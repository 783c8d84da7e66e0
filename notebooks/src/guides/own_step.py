# %% [markdown]
# # Write your own step
#
# A step is a skeleton and a handful of *roles*, and each rung of a ladder replaces one or two of
# them. You can do the same from a notebook cell, with no GPU. Here is who replaced what on the
# GB300 ladder:

# %%
import dataclasses

import ladder
from common.display import diagrams
from ladder import catalog, evidence

rungs = catalog.lineage(ladder.load("step09"))
roles = [role.name for role in dataclasses.fields(rungs[0].roles)]


def changed(step, role):
    return step.parent is None or getattr(step.roles, role) != getattr(step.parent.roles, role)


marks = [[0 if changed(step, role) else -1 for step in rungs] for role in roles]
diagrams.grid("The roles that each step defines", marks, across="step", rows=roles, height=3.8)

# %% [markdown]
# ## An idea
#
# The store asks, for every 32 bytes, whether they lie inside C. For nearly every tile the answer is
# always yes. Could we ask less often? We start from step05, whose store adds hints to this one:

# %%
base = ladder.load("step05")
base.parent.source("store")

# %% [markdown]
# ## A role in a cell
#
# From here on this guide needs the compiler, so on a Mac read along. The boldest version never
# asks. `but` makes a new step with one role replaced, and `verify` compiles and checks it.

# %%
from common.device import dsl, memory
from ladder.step00.output import place_in_c

HINTS = ".L1::no_allocate.L2::evict_first"


def store(cta, row, column, pairs):
    for first in range(0, len(pairs), 8):
        address, _ = place_in_c(cta, row, column, first)
        memory.store_global_32_bytes(address, pairs[first : first + 8], HINTS)


try:
    base.but(store=store).verify(200, 520, 208)
except (ladder.KernelFault, ladder.VerificationError) as fault:
    print(str(fault).splitlines()[0])

# %% [markdown]
# That would have passed at 8192³, and overwritten someone else's memory at any ragged shape. It was
# caught in the emulator, and that is so even if you have a GB300: **an edited step must pass there
# before it may reach a GPU**, so your deadlock cannot hang a card that others use.
#
# Second try. Ask once whether the band's last piece is inside, and otherwise fall back on the old
# role. A function that branches on a run-time value needs `@dsl.jit`, and inside one a loop is
# unrolled only if it says `dsl.range_constexpr`. Redefining a role in a cell always takes effect,
# as roles from cells are never cached.

# %%
from ladder.step05.store import store_streaming


@dsl.jit
def store(cta, row, column, pairs):
    last, inside = place_in_c(cta, row, column, len(pairs) - 8)
    if inside:
        for first in dsl.range_constexpr(0, len(pairs), 8):
            address = last + 4 * (first + 8 - len(pairs))
            memory.store_global_32_bytes(address, pairs[first : first + 8], HINTS)
    else:
        store_streaming(cta, row, column, pairs)


mine = base.but(name="mine", store=store)
mine.verify(200, 520, 208)

# %% [markdown]
# ## Did it change anything?
#
# With no GPU there is no clock, but there are counts. First see that the change took effect.

# %%
evidence.emulated_counts([base, mine], (256, 256, 96), "instructions", "global_store_instructions")

# %%
evidence.sass_counts([base, mine], "STG", "BRA")

# %% [markdown]
# Fewer instructions run, and more code is stored. But is it faster? `compare` times both steps if
# this machine's GPU runs them, and otherwise estimates their times from what limits each.

# %%
ladder.compare(base, mine, (8192, 8192, 8192))

# %% [markdown]
# The instructions that we saved are in the epilogue. The model does not see that saving, since it
# adds up the epilogue's code whichever branch runs. But the epilogue is not what limits this kernel
# either way. Most ideas end like this, and a ladder is made of the ones that did not.
# [Find the bottleneck](bottleneck.ipynb) shows how to choose a better target.
#
# ## A folder of its own
#
# To keep a step, give it a folder in `ladder/` named `step` and two digits. Use 40 or above, which
# the project leaves to you. It needs the role, an `__init__.py` that defines `STEP`, and a test of
# the mechanism. The cell works in a throwaway copy. To write into your own clone instead, set
# `IN_MY_CLONE = True`. It never writes into a `ladder/step40` that is there already.
#
# Only `store` and `HINTS` are copied. If your role has helpers, constants or imports of its own,
# add them to the text of `store.py` below, or to that file once it has been written.

# %%
import shutil
import tempfile
from pathlib import Path

from common.display.source import source_of
from common.paths import ROOT

IN_MY_CLONE = False

copy = tempfile.TemporaryDirectory()
root = ROOT if IN_MY_CLONE else Path(copy.name)
for folder in ("common", "ladder", "data"):
    if (ROOT / folder).is_dir() and root != ROOT:
        shutil.copytree(ROOT / folder, root / folder, ignore=shutil.ignore_patterns("step40"))

files = {
    "store.py": f"""
from common.device import dsl, memory
from ladder.step00.output import place_in_c
from ladder.step05.store import store_streaming

HINTS = {HINTS!r}


{source_of(store)}""",
    "__init__.py": """
from ladder import step05
from ladder.step40.store import store

STEP = step05.STEP.but(title="One bounds check a band", store=store)
""",
    "test_step.py": """
from ladder.step40 import STEP


def test_fewer_instructions_run():
    before, after = (step.count(256, 256, 96) for step in (STEP.parent, STEP))
    assert after["instructions"] < before["instructions"]
""",
}
if (folder := root / "ladder/step40").exists():
    print("ladder/step40 is there already, and is left as it is.")
else:
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text.lstrip())

# %% [markdown]
# Nothing has to be registered. `ladder list`, `ladder.load(40)` and `pytest ladder` all find it,
# and the tests that every step must pass now include yours:

# %%
import re
import subprocess
import sys

command = [sys.executable, "-m", "pytest", "ladder", "-k", "step40", "-m", "not full"]
options = ["-v", "--color=no", "--import-mode=importlib", "--tb=line", "--disable-warnings"]
done = subprocess.run([*command, *options], cwd=root, capture_output=True, text=True)
print(*re.findall(r"::(.* (?:PASSED|FAILED|ERROR))", done.stdout), sep="\n")
assert done.returncode == 0, done.stdout + done.stderr
copy.cleanup()

# %% [markdown]
# [Contributing](../../docs/contributing.md) lists what else a step needs in order to join a ladder,
# and [the architecture](../../docs/architecture.md#writing-device-code) has the DSL's rules.
# `pytest ladder/step40 --accept-figures` pins your step's counted figures, so that a later edit
# which makes it slower fails a test. `ladder export 40` writes it as one file to take away.
#
# ---
#
# ← [Find the bottleneck](bottleneck.ipynb) ·
# [The map](../README.md) ·
# [Find a race](races.ipynb) →
