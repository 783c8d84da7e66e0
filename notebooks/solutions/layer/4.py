# E4M3's normal numbers span a factor of about 30,000. Under one scale, quiet tokens fall out.
import torch


def rounded(x):
    scale = x.abs().amax(dim=-1, keepdim=True) / 448
    return (x / scale).to(torch.float8_e4m3fn).float() * scale


solution = rounded
