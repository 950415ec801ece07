/* Makes the profiling hook a label, layer.SERIAL.NUMBER, which the counter sees and which costs no instruction. */
static inline __attribute__((always_inline, unused)) void enter_layer(int layer)
{
#ifdef __riscv
    __asm__ volatile("layer.%=.%0:" : : "i"(layer + 1) : "memory");
#else
    __asm__ volatile("layer.%=.%c0:" : : "i"(layer + 1) : "memory");
#endif
}
