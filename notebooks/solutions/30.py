def told(row, column):
    # A comes from this pair's row and B from its column: everyone but the opposite corner.
    my_row = 0b00110011 << 2 * row
    my_column = 0b00001111 << 4 * column
    return my_row | my_column


solution = told
