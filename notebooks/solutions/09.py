from ladder.step09 import orders


def own_columns(grid):
    """B is the large operand here, so it is B's panels that should have one owner."""
    turned = orders.owned(grid._replace(rows=grid.columns, columns=grid.rows))
    return [[(row, column) for column, row in route] for route in turned]


solution = own_columns
