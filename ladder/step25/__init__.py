"""Swap the operands: the weights stay packed, and the activations set the MMA's width."""

from ladder import step24
from ladder.step25.epilogue import Swapped, store_transposed

STEP = step24.STEP.but(
    title="Swap the operands", orientation=Swapped(), store=store_transposed
).of_folder(__name__)
