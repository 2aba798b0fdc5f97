"""The theories of two-layer machines."""
