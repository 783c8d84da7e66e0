import torch


def solution(features: int) -> torch.Tensor:
    # From [gate or up, strip, row] to [strip, gate or up, row].
    return torch.arange(2 * features).view(2, -1, 8).transpose(0, 1).flatten()
