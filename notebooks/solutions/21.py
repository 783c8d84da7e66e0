import dataclasses

from ladder.step21.schedule import Bands


@dataclasses.dataclass(frozen=True)
class Snake(Bands):
    def place(self, turn, rows, columns):
        row, column = super().place(turn, rows, columns)
        backwards = row // self.height % 2
        return row, backwards * (columns - 1 - column) + (1 - backwards) * column


solution = Snake()
