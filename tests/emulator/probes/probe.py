"""A probe: a kernel body that reads `in` and writes `out`, run the same way on either executor."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from common.emulator import emulate
from common.runtime import gpu

SHARED_BYTES = 24 * 1024

MODULE = """
.version 8.7
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
.visible .entry probe(.param .u64 in_, .param .u64 out_{extra})
{{
.reg .pred %p<9>;
.reg .b8 %b<9>;
.reg .b16 %h<9>;
.reg .b32 %r<80>, t, smem, bar;
.reg .b64 %d<9>, in, out;
ld.param.u64 in, [in_];
ld.param.u64 out, [out_];
mov.u32 t, %tid.x;
mov.u32 smem, dynamic;
add.u32 bar, smem, {bar};
{body}
}}
"""


def module(body, target="sm_90a", extra=""):
    """`t` is the thread, `smem` the start of shared memory, and `bar` room for 8 mbarriers."""
    return MODULE.format(body=body, target=target, extra=extra, bar=SHARED_BYTES - 64)


def wait(parity=0, barrier="bar"):
    return f"""{{ .reg .pred ended; AGAIN:
    mbarrier.try_wait.parity.shared.b64 ended, [{barrier}], {parity}; @!ended bra AGAIN; }}"""


def _each_word(size, threads, instructions):
    return f"""{{ .reg .b32 at, near, word; .reg .b64 far; .reg .pred more;
    shl.b32 at, t, 2;
    NEXT: add.u32 near, smem, at; cvt.u64.u32 far, at;
    {instructions}
    add.u32 at, at, {4 * threads}; setp.lt.u32 more, at, {size}; @more bra NEXT; }}"""


def fill_shared(size, threads=32):
    """Copy the start of `in` to shared memory, visibly to every thread and proxy."""
    copy = "add.u64 far, far, in; ld.global.b32 word, [far]; st.shared.b32 [near], word;"
    return _each_word(size, threads, copy) + "fence.proxy.async; bar.sync 0;"


def dump_shared(size, threads=32):
    copy = "add.u64 far, far, out; ld.shared.b32 word, [near]; st.global.b32 [far], word;"
    return "bar.sync 0;" + _each_word(size, threads, copy)


def save(*registers):
    """Each thread writes these 32-bit registers, one after another."""
    stores = "".join(f"st.global.b32 [%d8+{4 * i}], {name};" for i, name in enumerate(registers))
    return f"mad.wide.u32 %d8, t, {4 * len(registers)}, out; {stores}"


def counting(random, size=SHARED_BYTES):
    """Every pair of bytes differs, and the file of outputs still compresses."""
    return np.arange(size // 2, dtype=np.uint16)


@dataclass(frozen=True)
class Probe:
    name: str
    body: str
    out_bytes: int
    make_input: Callable = counting
    threads: int = 32
    cluster: int = 1
    make_map: Callable | None = None
    """From the input and the output to a TensorMap, which the body finds in `%d0`."""

    def emulated(self, **options):
        ptx, launch, out = self._prepare("cpu")
        emulate(ptx, **launch, **options)
        return out.numpy()

    def on_gpu(self):
        ptx, launch, out = self._prepare("cuda")
        gpu.execute(ptx.encode() + b"\0", "probe", gpu.current_gpu(), **launch)
        return out.cpu().numpy()

    def _prepare(self, device):
        # RandomState's streams are frozen, so the recorded outputs hold under every NumPy.
        data = self.make_input(np.random.RandomState(zlib.crc32(self.name.encode())))
        source = torch.tensor(np.frombuffer(data.tobytes(), np.uint8), device=device)
        out = torch.zeros(self.out_bytes, dtype=torch.uint8, device=device)
        args, body, extra = [source, out], self.body, ""
        if self.make_map:
            args.append(self.make_map(source, out))
            body = "mov.b64 %d0, map; cvta.param.u64 %d0, %d0;" + body
            extra = ", .param .align 64 .b8 map[128]"
        shape = {"grid": self.cluster, "cluster": self.cluster, "block": self.threads}
        return module(body, extra=extra), {**shape, "args": args, "shared_bytes": SHARED_BYTES}, out
