# A tensor on the same device is passed by its address, and the kernel reads it when it runs.
# Leaving input_scale out does the same, with one launch in place of these four.
import ladder


def forward(x, weight):
    scale = x.abs().max().float() / (6 * 448)
    return ladder.linear(x, weight, activations="nvfp4", input_scale=scale)


solution = forward
