/* Runs a workload on a board of QEMU: each record of input.bin gives one of output.bin.
 *
 * The emulator advances its clock by one step an instruction, so SysTick counts instructions.
 * Nothing here calls the C library, so whatever the linker takes from it counts as the project's flash.
 */
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)
#define SYSTICK_RUN_AND_INTERRUPT 7u
#define SYSTICK_MASK 0xFFFFFFu
#define CALIBRATION_LOOPS 200000u

enum { OPEN = 1, CLOSE = 2, PRINT = 4, WRITE = 5, READ = 6, EXIT = 0x18 }; /* semihosting operations */
enum { READING = 1, WRITING = 5 };
enum { FINISHED = 0x20026, FAILED = 0x20023 };

extern unsigned char stack_bottom[], stack_top[];

static volatile uint32_t wraps;

static inline __attribute__((always_inline)) uint32_t ticks(void)
{
    uint32_t high, low;
    do {
        high = wraps;
        low = SYSTICK_VALUE;
    } while (high != wraps);
    return high << 24 | (-low & SYSTICK_MASK);
}

static struct {
    uint32_t marks[PUSHES + 1], layers[LAYERS + 1];
} counted;
static uint32_t *next_mark, *layer_ticks, layer_start;

#define PUSHED() (*next_mark++ = ticks())
#include "guarded.h"

void enter_layer(int layer)
{
    const uint32_t now = ticks();
    if (next_mark >= counted.marks + WARM_UP_PUSHES) *layer_ticks += now - layer_start;
    layer_ticks = counted.layers + 1 + layer;
    layer_start = now;
}

static int semihost(int operation, const void *argument)
{
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static int call(int operation, uintptr_t first, uintptr_t second, uintptr_t third)
{
    const uintptr_t arguments[3] = {first, second, third};
    return semihost(operation, arguments);
}
#define OPEN_FILE(name, mode) call(OPEN, (uintptr_t)name, mode, sizeof name - 1)

static void fail(const char *message)
{
    semihost(PRINT, message);
    semihost(EXIT, (const void *)FAILED);
}

static void on_fault(void)
{
    fail("the processor took a fault\n");
}

static void restart_timer(void)
{
    SYSTICK_CONTROL = 0;
    SYSTICK_RELOAD = SYSTICK_MASK;
    SYSTICK_VALUE = 0;
    wraps = 0;
    SYSTICK_CONTROL = SYSTICK_RUN_AND_INTERRUPT;
}

static void on_timer(void)
{
    wraps++;
}

static uint32_t calibration_ticks(void)
{
    uint32_t loops = CALIBRATION_LOOPS;
    restart_timer();
    __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(loops) : : "cc");
    return ticks();
}

static void work(void)
{
    const int inputs = OPEN_FILE("input.bin", READING), outputs = OPEN_FILE("output.bin", WRITING);
    uint32_t facts[3] = {0, 2 * CALIBRATION_LOOPS, calibration_ticks()};
    volatile unsigned char *stack, *byte;
    for (byte = guarded.before; byte < guarded.after + GUARD_BYTES; byte++) *byte = PAINT;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (byte = stack_bottom; byte < stack; byte++) *byte = PAINT;
    prepare_workload(&guarded.state);
    for (int record = 0; call(READ, inputs, (uintptr_t)input, sizeof input) == 0; record++) {
        next_mark = counted.marks;
        layer_ticks = counted.layers;
        restart_timer();
        run_workload(&guarded.state, input, output);
        enter_layer(-1);
        PUSHED();
        SYSTICK_CONTROL = 0;
        read_out(&guarded.state, output);
        call(WRITE, outputs, (uintptr_t)output, sizeof output);
        if (record == 0) call(WRITE, OPEN_FILE("ticks.bin", WRITING), (uintptr_t)&counted, sizeof counted);
    }
    for (byte = stack_bottom; byte < stack && *byte == PAINT;) byte++;
    for (int index = 0; index < GUARD_BYTES; index++) {
        if (guarded.before[index] != PAINT || guarded.after[index] != PAINT) fail("the code wrote outside its state\n");
    }
    facts[0] = (uint32_t)(stack - byte + 3) / 4 * 4;
    call(WRITE, OPEN_FILE("facts.bin", WRITING), (uintptr_t)facts, sizeof facts);
}

/* The emulator loads initialised data in place, and its memory starts as zeros. */
void start(void)
{
    void (*volatile after_enabling_floats)(void) = work;
    COPROCESSOR_ACCESS |= 0xFu << 20;
    __asm__ volatile("dsb\n isb");
    after_enabling_floats();
    semihost(EXIT, (const void *)FINISHED);
}

__attribute__((section(".vectors"), used)) static const void *const vectors[16] = {
    stack_top, start, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, [15] = on_timer,
};
