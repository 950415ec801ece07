"""Kernels for the Cortex-M0, M0+ and M23, which have eight handy registers and no long product."""

from firmware_export.kernels import scalar

KERNELS = scalar.kernels(
    scalar.ScalarCore(
        paired_tile=(3, 1), tile=(2, 2), products_a_turn=18, finished_rows=1, depthwise_rows=3, sparse_density=0.32
    )
)
