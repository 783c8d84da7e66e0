"""See inside an emulated run: record it, stop it, draw its memories, and explain its faults."""
