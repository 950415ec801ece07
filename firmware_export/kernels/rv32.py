"""Kernels for RV32IMC, whose many registers hold a tile so large that loads hardly count."""

from firmware_export.kernels import scalar

KERNELS = scalar.kernels(
    scalar.ScalarCore(paired_tile=None, tile=(5, 4), products_a_turn=80, finished_rows=5, depthwise_rows=8)
)
