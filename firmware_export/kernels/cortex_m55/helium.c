SMALL_HELPER void fill_bytes(void *to, int32_t count, int32_t value)
{
    __asm__ volatile("vdup.8 q0, %2\n\t"
                     "wlstp.8 lr, %1, 2f\n"
                     "1:\tvstrb.8 q0, [%0], #16\n\t"
                     "letp lr, 1b\n"
                     "2:"
                     : "+&r"(to)
                     : "r"(count), "r"(value)
                     : "q0", "lr", "memory");
}

SMALL_HELPER void move_bytes(void *to, const void *from, int32_t count)
{
    __asm__ volatile("wlstp.8 lr, %2, 2f\n"
                     "1:\tvldrb.8 q0, [%1], #16\n\t"
                     "vstrb.8 q0, [%0], #16\n\t"
                     "letp lr, 1b\n"
                     "2:"
                     : "+&r"(to), "+&r"(from)
                     : "r"(count)
                     : "q0", "lr", "memory");
}

#define COPY_STEP move_bytes
