/* Runs harness-workload.h on this computer: each record of input.bin gives one of output.bin. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PUSHED() ((void)0)
#include "harness-workload.h"

#define PAINT 0xA5
#define PAINTED_BYTES 262144u

/* The part of the stack below the caller that changed since the last call, in bytes. */
static __attribute__((noinline, no_sanitize_address)) size_t repaint_stack(void)
{
    volatile unsigned char area[PAINTED_BYTES];
    volatile unsigned char *volatile hidden = area; /* so that the compiler keeps the reads and writes */
    size_t untouched = 0;
    while (untouched < PAINTED_BYTES && hidden[untouched] == PAINT) {
        untouched++;
    }
    for (size_t index = 0; index < PAINTED_BYTES; index++) {
        hidden[index] = PAINT;
    }
    return PAINTED_BYTES - untouched;
}

int main(void)
{
    /* Blocks of the exact size let the address sanitizer see any step outside them. */
    workload_state *state = malloc(sizeof *state);
    unsigned char *input = malloc(WORKLOAD_INPUT_BYTES), *output = calloc(WORKLOAD_OUTPUT_BYTES, 1);
    FILE *inputs = fopen("input.bin", "rb"), *outputs = fopen("output.bin", "wb"), *facts = fopen("facts.bin", "wb");
    uint32_t sizes[2] = {sizeof *state, 0};
    if (!state || !input || !output || !inputs || !outputs || !facts) {
        return 1;
    }
    memset(state, PAINT, sizeof *state);
    prepare_workload(state);
    while (fread(input, WORKLOAD_INPUT_BYTES, 1, inputs) == 1) {
        run_workload(state, input, output);
        read_out(state, output);
        fwrite(output, WORKLOAD_OUTPUT_BYTES, 1, outputs);
    }
#if MEASURE_STACK
    /* Only now: the first call of a shared library's function takes kilobytes of stack to find it. */
    repaint_stack();
    run_workload(state, input, output);
    sizes[1] = (uint32_t)repaint_stack();
#else
    (void)repaint_stack;
#endif
    fwrite(sizes, sizeof sizes, 1, facts);
    free(state);
    free(input);
    free(output);
    return fclose(inputs) | fclose(outputs) | fclose(facts);
}
