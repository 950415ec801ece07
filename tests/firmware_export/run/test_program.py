"""The measuring method, on C whose costs are known by construction."""

import numpy as np
import pytest

from firmware_export.errors import InputError
from firmware_export.run import Flash, RunError, Workload, build, flash_model, missing_tools
from firmware_export.run.cycles import price_instructions
from firmware_export.targets import CORES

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
WORKLOAD = Workload("probe.h", "probe_state", TWO_PUSHES, 2, 50, 1, ("divide", "count"), ("-DPROFILE",))
INPUTS = np.arange(3, dtype=np.uint8)[:, None]


@pytest.fixture
def arm(require_tools):
    require_tools("arm-none-eabi-gcc", "qemu-system-arm")


@pytest.mark.parametrize("machine", ["cortex-m4", "cortex-m55"])
def test_known_costs_are_measured(arm, machine):
    with build({"probe.h": HEADER, "probe.c": KNOWN_LOOPS}, machine) as program:
        outputs, costs = program.run(WORKLOAD, INPUTS, cycles=True, profile=True)
    assert outputs.ravel().tolist() == [1, 2, 3]
    assert costs.instructions == pytest.approx(400_000 * 5, abs=200)
    assert costs.costliest_push == pytest.approx(300_000 * 5, abs=100)
    assert costs.cycles == (pytest.approx(400_000 * 13, abs=500) if machine == "cortex-m4" else None)
    assert (costs.memory.state, costs.memory.static, costs.memory.piece) == (1000, 300, 50)
    assert 2000 <= costs.memory.stack < 2100
    assert 5000 < costs.flash_bytes < 5200
    assert [layer.instructions for layer in costs.layers[:2]] == pytest.approx([1_200_000, 800_000], abs=200)


@pytest.mark.parametrize(("machine", "message"), [("host", "overflow|out of bounds"), ("cortex-m4", "outside its")])
def test_a_write_past_the_state_is_caught(arm, machine, message):
    source = '#include "probe.h"\nvoid probe(probe_state *s, unsigned n) { ((char *)s)[1000 + n % 2] = 0; }'
    files = {"probe.h": HEADER, "probe.c": source}
    with build(files, machine, sanitize=True) as program, pytest.raises(RunError, match=message):
        program.run(WORKLOAD, INPUTS)


def test_the_host_measures_memory_but_counts_nothing():
    source = '#include "probe.h"\nvoid probe(probe_state *s, unsigned n) { volatile char deep[3000]; deep[0] = 1; }'
    with build({"probe.h": HEADER, "probe.c": source}) as program:
        outputs, costs = program.run(WORKLOAD, INPUTS, cycles=True, profile=True)
    assert outputs.ravel().tolist() == [1, 2, 3]
    assert (costs.instructions, costs.cycles, costs.memory.state) == (None, None, 1000)
    assert 2800 < costs.memory.stack < 3400


def test_prices_follow_the_table():
    lines = {
        "ldr.w\tr0, [r1]": 2,
        "ldrsh\tr2, [r1]": 1,
        "ldr\tr3, [r2, #4]": 2,  # the load before gave its address
        "vldr\ts0, [r1]": 1,
        "ldrd\tr0, r1, [r2]": 3,
        "ldrb\tr0, [r1]": 2,
        "push\t{r4, r5, lr}": 4,
        "vpop\t{d8-d10}": 7,
        "vldmia\tr0!, {s0-s3}": 5,
        "bls.n\t400 <f>": 1,
        "bics\tr0, r1": 1,
        "bfi\tr0, r1, #0, #8": 1,
        "vfma.f32\ts0, s1, s2": 3,
        "vadd.f32\ts3, s0, s0": 2,  # waits for the product
        "vstr\ts1, [r0]": 2,
        "sdiv\tr0, r1, r2": 7,
        "vsqrt.f32\ts0, s0": 14,
        "smlad\tr0, r1, r2, r0": 1,
    }
    listing = "".join(f"  {4 * index:x}:\t{line}\n" for index, line in enumerate(lines))
    assert [price.cycles for price in price_instructions(listing, CORES["cortex-m4"].emulator.prices)] == list(
        lines.values()
    )


def run_probe(body, machine="cortex-m4", header=HEADER, top="", **options):
    source = f'#include "probe.h"\n{top}\nvoid probe(probe_state *state, unsigned loops) {{ {body} }}'
    with build({"probe.h": header, "probe.c": source}, machine, **options) as program:
        return program.run(Workload("probe.h", "probe_state", "probe(state, 1000);", 0, 0, 1), INPUTS, cycles=True)


@pytest.mark.parametrize(("code_bytes", "misses"), [(960, 120), (1280, 160_000)])
def test_a_loop_waits_on_every_pass_only_if_it_outgrows_the_cache(arm, code_bytes, misses):
    body = f'__asm__ volatile("1: .rept {code_bytes // 2 - 3}\\n nop\\n .endr\\n subs %0, #1\\n bne 1b" : "+r"(loops));'
    assert run_probe(body)[1].wait_cycles == pytest.approx(5 * misses, rel=0.01, abs=80)
    assert run_probe(body, flash="none")[1].wait_cycles == 0
    assert run_probe(body, flash="prefetch")[1].wait_cycles < 5 * 1100


@pytest.mark.parametrize(("words", "misses"), [(48, 24), (128, 64_000)])
def test_constants_wait_likewise(arm, words, misses):
    table = f"static const int table[{words}] __attribute__((aligned(32))) = {{1}};"
    body = f"const volatile int *t = table; while (loops--) for (int i = 0; i < {words}; i++) t[i];"
    assert run_probe(body, top=table)[1].wait_cycles == pytest.approx(5 * misses, rel=0.02, abs=100)


@pytest.mark.parametrize("machine", CORES)
def test_a_model_too_large_for_the_board_gets_one_error(require_tools, machine):
    require_tools(*missing_tools(machine))
    with pytest.raises(RunError, match=r"^the model is too large for the emulated board: its state and input [^\n]*$"):
        run_probe("", machine, HEADER.replace("1000", "300000000"))
    weights = "const char weights[17000000] = {1};"
    with pytest.raises(RunError, match="too large for the emulated board: its code and weights take 17,"):
        run_probe("state->bytes[0] = weights[loops];", machine, top=weights)


def test_the_m0_faults_on_an_unaligned_word(arm):
    body = "*(volatile unsigned *)(state->bytes + loops % 9) = 0;"
    run_probe(body, "cortex-m3")
    with pytest.raises(RunError, match="fault"):
        run_probe(body, "cortex-m0")


def test_a_flash_model_is_a_name_and_changes_to_it():
    assert flash_model("Prefetch, wait-states=2") == Flash(wait_states=2, word_bytes=16, prefetch=1)
    for wrong in ("stm33", "wait=1", "word_bytes=3", "code_lines=0", ""):
        with pytest.raises(InputError):
            flash_model(wrong)


def test_a_conditional_read_of_flash_leaves_what_follows_unconditional(arm):
    assembly = "cmp %0, %0; ite eq; ldreq %0, [%1]; movne %0, #0; b 1f; 1: adds %0, #1; adds %0, #1"
    source = f"""#include "probe.h"
    static const unsigned table[1] = {{40}};
    void probe(probe_state *state, unsigned value) {{
        __asm__ volatile("{assembly}" : "+&l"(value) : "l"(table), "m"(table) : "cc");
        state->bytes[0] = (unsigned char)value;
    }}"""
    workload = Workload("probe.h", "probe_state", "probe(state, 0); output[0] = state->bytes[0];", 0, 0, 1)
    with build({"probe.h": HEADER, "probe.c": source}, "cortex-m4") as program:
        assert program.run(workload, INPUTS, cycles=True)[0].ravel().tolist() == [42] * 3
