/* Runs one record of a workload under Unicorn. Python fills and reads the memory. */
#include <stddef.h>

/* The counter notes its totals on arriving here. */
__attribute__((noipa)) void pushed(void)
{
}

#define PUSHED() pushed()
#include "guarded.h"

void prepare(void)
{
    prepare_workload(&guarded.state);
}

void start(void)
{
    run_workload(&guarded.state, input, output);
    PUSHED();
    read_out(&guarded.state, output);
}

#ifdef __riscv
/* GCC may call these from any code, and there is no C library. */
void *memset(void *to, int value, size_t count)
{
    for (char *byte = to; count; count--) *byte++ = (char)value;
    return to;
}

void *memmove(void *to, const void *from, size_t count)
{
    if (to < from) copy_bytes(to, from, count);
    else while (count--) ((char *)to)[count] = ((const char *)from)[count];
    return to;
}

void *memcpy(void *to, const void *from, size_t count) __attribute__((alias("memmove")));
#endif
