def shuffle(b):
    # Value k of a group is in word k // 8, on side k // 4 % 2 of pair k % 4.
    rows, k = b.shape
    by_word = b.view(rows, k // 32, 4, 2, 4)  # [row, group, word, side, pair]
    return by_word.permute(0, 1, 4, 2, 3).reshape(rows, k)


solution = shuffle
