"""What every ladder shares: the format, device code, the runtime, the emulator and benchmarks."""
