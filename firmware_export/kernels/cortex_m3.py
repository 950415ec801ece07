"""Kernels for the Cortex-M3, which lacks the DSP extension."""

from firmware_export.kernels import scalar

KERNELS = scalar.kernels(
    scalar.ScalarCore(paired_tile=(3, 2), tile=(2, 3), products_a_turn=24, finished_rows=1, depthwise_rows=5)
)
