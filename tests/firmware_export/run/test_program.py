"""The measuring method, on C whose costs are known by construction."""

import numpy as np
import pytest

from firmware_export.run import RunError, Workload, build
from firmware_export.run.cycles import price_instructions

HEADER = "typedef struct { unsigned char bytes[1000]; } probe_state;\nvoid probe(probe_state *state, unsigned loops);"
# A loop of 3 instructions and 1 + 7 + 2 cycles, then one of 2 instructions and 1 + 2 cycles, as often.
KNOWN_LOOPS = r"""
#include "probe.h"
#ifdef PROFILE
void enter_layer(int layer);
#else
#define enter_layer(layer)
#endif
static const unsigned char table[5000] = {1};
static volatile unsigned char scratch[300];
void probe(probe_state *state, unsigned loops) {
    volatile unsigned char deep[2000];
    unsigned left = loops, quotient;
    deep[0] = scratch[0] = table[loops % 5000];
    state->bytes[0] = deep[0];
    enter_layer(0);
    __asm__ volatile("1: subs %0, #1\n udiv %1, %0, %0\n bne 1b" : "+r"(left), "=&r"(quotient) : : "cc");
    enter_layer(1);
    __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(loops) : : "cc");
    enter_layer(-1);
}
"""
TWO_PUSHES = "probe(state, 100000); PUSHED(); probe(state, 300000); PUSHED(); output[0] = input[0] + 1;"
JOB = Workload("probe.h", "probe_state", TWO_PUSHES, 2, 50, 1, ("divide", "count"), ("-DPROFILE",))
INPUTS = np.arange(3, dtype=np.uint8)[:, None]


@pytest.fixture
def arm(require_tools):
    require_tools("arm-none-eabi-gcc", "qemu-system-arm")


@pytest.mark.parametrize("machine", ["cortex-m4", "cortex-m55"])
def test_known_costs_are_measured(arm, machine):
    with build({"probe.h": HEADER, "probe.c": KNOWN_LOOPS}, machine) as program:
        outputs, costs = program.run(JOB, INPUTS, cycles=True, profile=True)
    assert outputs.ravel().tolist() == [1, 2, 3]
    assert costs.instructions == pytest.approx(400_000 * 5, abs=200)
    assert costs.costliest_push == pytest.approx(300_000 * 5, abs=100)
    assert costs.cycles == (pytest.approx(400_000 * 13, rel=0.02) if machine == "cortex-m4" else None)
    assert (costs.memory.state, costs.memory.static, costs.memory.piece) == (1000, 300, 50)
    assert 2000 <= costs.memory.stack < 2100
    assert 5000 < costs.flash_bytes < 5200
    assert [layer.instructions for layer in costs.layers[:2]] == pytest.approx([1_200_000, 800_000], rel=0.03)


@pytest.mark.parametrize(("machine", "message"), [("host", "overflow|out of bounds"), ("cortex-m4", "outside its")])
def test_a_write_past_the_state_is_caught(arm, machine, message):
    source = '#include "probe.h"\nvoid probe(probe_state *s, unsigned n) { ((char *)s)[1000 + n % 2] = 0; }'
    files = {"probe.h": HEADER, "probe.c": source}
    with build(files, machine, sanitize=True) as program, pytest.raises(RunError, match=message):
        program.run(JOB, INPUTS)


def test_the_host_measures_memory_but_counts_nothing():
    source = '#include "probe.h"\nvoid probe(probe_state *s, unsigned n) { volatile char deep[3000]; deep[0] = 1; }'
    with build({"probe.h": HEADER, "probe.c": source}) as program:
        outputs, costs = program.run(JOB, INPUTS, cycles=True, profile=True)
    assert outputs.ravel().tolist() == [1, 2, 3]
    assert (costs.instructions, costs.cycles, costs.memory.state) == (None, None, 1000)
    assert 2800 < costs.memory.stack < 3400


def test_prices_follow_the_table():
    lines = {
        "ldr.w\tr0, [r1]": 2,
        "ldrsh\tr0, [r1]": 1,
        "vldr\ts0, [r1]": 1,
        "ldrd\tr0, r1, [r2]": 3,
        "ldrb\tr0, [r1]": 2,
        "push\t{r4, r5, lr}": 4,
        "vpop\t{d8-d10}": 7,
        "vldmia\tr0!, {s0-s3}": 5,
        "bls.n\t400 <f>": 2,
        "bics\tr0, r1": 1,
        "bfi\tr0, r1, #0, #8": 1,
        "vfma.f32\ts0, s1, s2": 3,
        "sdiv\tr0, r1, r2": 7,
        "vsqrt.f32\ts0, s0": 14,
        "smlad\tr0, r1, r2, r0": 1,
    }
    listing = "".join(f"  {4 * index:x}:\t{line}\n" for index, line in enumerate(lines))
    assert list(price_instructions(listing).values()) == list(lines.values())
