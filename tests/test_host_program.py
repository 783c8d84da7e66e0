"""Importing and emulating leave the program around them as it was."""

import subprocess
import sys

PROGRAM = """
import multiprocessing, os, sys, threading
import torch
os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
before = dict(os.environ), [*sys.meta_path], threading.active_count()
import ladder
a = ladder.quantize(torch.ones(8, 32))
ladder.gemm(a, a)
assert multiprocessing.get_start_method(allow_none=True) is None
assert (dict(os.environ), sys.meta_path, threading.active_count()) == before
assert type(ladder) is type(sys)
"""


def test_a_gemm_leaves_the_start_method_and_the_environment_alone():
    import ladder

    assert ladder.load(0).ptx  # In the cache, so that the program need not compile.
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
