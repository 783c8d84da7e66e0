def multiply(step, a, b):
    # (B Aᵀ)ᵀ is A Bᵀ, and transposing a torch tensor copies nothing.
    return step(a, b) if b.shape[0] <= a.shape[0] else step(b, a).T


solution = multiply
