"""What every ladder shares: the format, device code, the runtime, the emulator and benchmarks."""

from common import _moved  # noqa: F401
