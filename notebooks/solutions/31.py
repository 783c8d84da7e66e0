def band_rows(k):
    panel = 256 * (k // 2 + k // 16)  # The codes, and the scales, which are kept too.
    patches = (48 << 20) // (4 * panel)
    return 4 * max(1, patches)


solution = band_rows
