/* The products of two int16 values at x and at w, which are aligned to a word, each into a sum of its own. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && !defined(__ARM_BIG_ENDIAN)
typedef uint32_t __attribute__((may_alias)) two_halves;
#define ADD_TWO_PRODUCTS(first, second, x, w) do { \
    const uint32_t values = *(const two_halves *)(const void *)(x), weights = *(const two_halves *)(const void *)(w); \
    __asm__("smlabb %0, %1, %2, %0" : "+r"(first) : "r"(values), "r"(weights)); \
    __asm__("smlatt %0, %1, %2, %0" : "+r"(second) : "r"(values), "r"(weights)); \
} while (0)
#else
#define ADD_TWO_PRODUCTS(first, second, x, w) do { \
    first += (uint32_t)((x)[0] * (w)[0]); \
    second += (uint32_t)((x)[1] * (w)[1]); \
} while (0)
#endif
