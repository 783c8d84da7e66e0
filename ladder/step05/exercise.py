"""The exercise of notebook 05: the same hint to the L2, in the form that Hopper has too."""

import re
from collections.abc import Callable

from ladder.exercise import NotYetError, checker, line_of, run
from ladder.step04.exercise import store_bytes
from ladder.step05 import STEP

_EVICT_ALL_FIRST = re.compile(
    r"createpolicy\.fractional\.L2::evict_first\S*\s+[%\w]+\s*(,\s*(1(\.0*)?|0[fF]3[fF]800000|%\w+)\s*)?"
)


def _origin(ptx: str, register: str) -> str:
    """The last instruction of `ptx` that gives `register` a value, past any moves."""
    setting = rf"\b(createpolicy|mov)\S*\s+{re.escape(register)}\s*(,[^;]*)?(?=;)"
    if not (found := list(re.finditer(setting, ptx))):
        return ""
    last = found[-1]
    return _origin(ptx[: last.start()], last[2].strip(", \t")) if last[1] == "mov" else last[0]


@checker
def check(store: Callable[..., None]) -> str:
    step = STEP.but(store=store)
    lines = step.ptx.splitlines()
    for site in run(step, 130, 256, 16).by_site["global_store_instructions"]:
        if store_bytes(site) > 16:
            problem = "only Blackwell has a store of 256 bits"
        elif ".L2::cache_hint" not in site.opcode:
            problem = "this store carries no policy"
        else:
            so_far = "\n".join(lines[: site.ptx_line])
            policy = re.findall(r"cache_hint[^;]*,\s*([%\w]+)\s*;", so_far)[-1]
            if _EVICT_ALL_FIRST.fullmatch(made_by := _origin(so_far, policy)):
                continue
            problem = "this store's policy is not evict_first for all of its lines"
            problem += f". It comes from `{' '.join(made_by.split())}`" * bool(made_by)
        raise NotYetError(f"The result is right, but {problem}:{line_of(site)}")
    run(step, 130, 40, 16)  # Most of each row is outside C.
    return "Every store carries an evict-first policy, in instructions that Hopper has too."
