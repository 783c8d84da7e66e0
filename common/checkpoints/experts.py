"""A mixture of experts may store one projection of all its experts as a single 3-D tensor."""

from __future__ import annotations

from common.checkpoints import dialects
from common.checkpoints.dialects import Parts
from common.nvfp4.elements import BLOCK


def split(parts: Parts) -> list[Parts]:
    """Each expert's own parts, or nothing if this layer is no stack of experts."""
    dialect = dialects.dialect_of(parts)
    codes, scales = parts.get(dialect.codes), parts.get(dialect.scales)
    if dialect is dialects.PANELS or not codes or not scales:
        return []
    if (len(codes.shape), len(scales.shape)) != (3, 3):
        return []
    experts, down, across = codes.shape
    if scales.shape[0] != experts:
        return []
    # ModelOpt keeps the experts of Llama 4 and gpt-oss as those models do: [inputs, outputs].
    transposed = codes.dtype == "U8" and scales.shape[1:] == (2 * down / BLOCK, across)

    def parts_of(expert: int) -> Parts:
        own = {
            part: stored.of_expert(expert, transposed and stored in (codes, scales))
            for part, stored in parts.items()
            if stored.shape[:1] == (experts,)
            if len(stored.shape) > 1 or part != dialects.AWQ_SCALE  # That is one for each input.
        }
        return {**parts, **own}

    return [*map(parts_of, range(experts))]
