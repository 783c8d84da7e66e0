"""Cluster launch control: a running cluster cancels one that has not started, and does its work."""

from __future__ import annotations

from common.device import checks, dsl

ANSWER_BYTES = 16


def try_cancel(answer: dsl.Int32, barrier: dsl.Int32) -> None:
    """Ask for a cluster. The answer lands at `answer`, and counts its bytes on `barrier`.

    A CTA that has been refused must not ask again.
    """
    dsl.ptx(
        "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 "
        "[$answer], [$barrier];",
        answer=answer,
        barrier=barrier,
    )


def read_answer(answer: dsl.Int32) -> tuple[dsl.Boolean, dsl.Int32]:
    """Whether a cluster was cancelled, and its first CTA's blockIdx.x, or 0 if none was."""
    cancelled, index = dsl.ptx(
        """{
        .reg .pred cancelled;
        .reg .b32 flag, index;
        .reg .b64 both;
        .reg .b128 opaque;
        ld.shared.b128 opaque, [$answer];
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 cancelled, opaque;
        selp.b32 flag, 1, 0, cancelled;
        mov.b32 index, 0;
        @cancelled clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 index, opaque;
        mov.b64 both, {flag, index};
        mov.b64 $out, both;
        }""",
        out=[dsl.Int32] * 2,
        answer=answer,
    )
    return cancelled != 0, index


checks.check_calls(globals())
