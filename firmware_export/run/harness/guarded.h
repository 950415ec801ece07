/* The memory of a workload on an emulated core. Paint on either side of the state shows any write outside it. */
#include "harness-workload.h"

struct {
    unsigned char before[GUARD_BYTES];
    workload_state state;
    unsigned char after[GUARD_BYTES];
} __attribute__((aligned(8))) guarded;
__attribute__((aligned(8))) unsigned char input[WORKLOAD_INPUT_BYTES], output[WORKLOAD_OUTPUT_BYTES];
unsigned char state_size[sizeof guarded.state]; /* tells the size through the symbol table */
