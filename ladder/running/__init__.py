"""How a step is run: on a GPU or in the emulator, verified, rehearsed, and replayed."""
