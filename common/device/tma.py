"""TMA: one thread copies a box between a tensor map and shared memory, asynchronously.

Coordinates are in elements, the contiguous dimension first. Outside the tensor a load reads
zeros and a store writes nothing. A load always counts its whole box towards the barrier.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from common.device import checks, dsl

Map: TypeAlias = "Annotated[dsl.Int64, checks.TENSOR_MAP]"
Coordinates: TypeAlias = "Annotated[Sequence[dsl.Int32], range(1, 6)]"


def load(
    destination: dsl.Int32,
    tensor_map: Map,
    at: Coordinates,
    barrier: dsl.Int32,
    *,
    multicast: int = 0,
    pair: bool = False,
) -> None:
    """Start a load, which counts its bytes on `barrier` as they land.

    Args:
        multicast: a mask of cluster ranks. Each gets the box, and the count, at these offsets.
        pair: count on the CTA of each pair that `barrier` names, not on the one that gets the box.
    """
    space = "cluster" if multicast or pair else "cta"
    instruction = f"cp.async.bulk.tensor.{len(at)}d.shared::{space}.global"
    instruction += ".mbarrier::complete_tx::bytes"
    instruction += ".multicast::cluster" if multicast else ""
    instruction += ".cta_group::2" if pair else ""
    mask = f", {multicast}" if multicast else ""
    dsl.ptx(
        f"{instruction} [$destination], [$tensor_map, $at], [$barrier]{mask};",
        destination=destination,
        tensor_map=tensor_map,
        at=list(at),
        barrier=barrier,
    )


def prefetch(tensor_map: Map, at: Coordinates) -> None:
    """Start bringing a box into the L2. Nothing waits for it."""
    dsl.ptx(
        f"cp.async.bulk.prefetch.tensor.{len(at)}d.L2.global [$tensor_map, $at];",
        tensor_map=tensor_map,
        at=list(at),
    )


def prefetch_map(tensor_map: Map) -> None:
    """Fetch the map itself, which a first copy would otherwise wait for."""
    dsl.ptx("prefetch.tensormap [$tensor_map];", tensor_map=tensor_map)


def store(tensor_map: Map, at: Coordinates, source: dsl.Int32) -> None:
    dsl.ptx(
        f"cp.async.bulk.tensor.{len(at)}d.global.shared::cta.bulk_group "
        "[$tensor_map, $at], [$source];",
        tensor_map=tensor_map,
        at=list(at),
        source=source,
    )


def commit_stores() -> None:
    """Close a group of this thread's stores."""
    dsl.ptx("cp.async.bulk.commit_group;")


def wait_stores_read(pending: int) -> None:
    """Wait until at most `pending` of this thread's groups still read shared memory."""
    dsl.ptx(f"cp.async.bulk.wait_group.read {pending};")


def eviction_policy(priority: str) -> dsl.Int64:
    """For a load's lines in the L2: "evict_first", "evict_normal" or "evict_last"."""
    return dsl.ptx(f"createpolicy.fractional.L2::{priority}.b64 $out;", out=dsl.Int64, pure=True)


def load_with(
    destination: dsl.Int32,
    tensor_map: Map,
    at: Coordinates,
    barrier: dsl.Int32,
    *,
    ctas: dsl.Int32 | dsl.Int16 | None = None,
    policy: dsl.Int64 | None = None,
    pair: bool = False,
) -> None:
    """Start a load whose multicast mask or eviction policy is known only at run time."""
    space = "cluster" if ctas is not None or pair else "cta"
    instruction = f"cp.async.bulk.tensor.{len(at)}d.shared::{space}.global"
    instruction += ".mbarrier::complete_tx::bytes"
    extras = {}
    if ctas is not None:
        instruction, extras["ctas"] = f"{instruction}.multicast::cluster", dsl.Int16(ctas)
    instruction += ".cta_group::2" if pair else ""
    if policy is not None:
        instruction, extras["policy"] = f"{instruction}.L2::cache_hint", policy
    more = "".join(f", ${name}" for name in extras)
    dsl.ptx(
        f"{instruction} [$destination], [$tensor_map, $at], [$barrier]{more};",
        destination=destination,
        tensor_map=tensor_map,
        at=list(at),
        barrier=barrier,
        **extras,
    )


checks.check_calls(globals())
