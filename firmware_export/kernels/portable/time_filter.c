#if defined(__GNUC__) && defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && !defined(__ARM_BIG_ENDIAN)
#define HAS_DSP
typedef uint32_t __attribute__((may_alias)) packed_word;
#endif

/* The products of two int16 values at x and at w, which are aligned to a word, each into a sum of its own. */
#ifdef HAS_DSP
#define ADD_HALF_PRODUCTS(first, second, x, w) do { \
    const uint32_t values = *(const packed_word *)(const void *)(x), weights = *(const packed_word *)(const void *)(w); \
    __asm__("smlabb %0, %1, %2, %0" : "+r"(first) : "r"(values), "r"(weights)); \
    __asm__("smlatt %0, %1, %2, %0" : "+r"(second) : "r"(values), "r"(weights)); \
} while (0)
#else
#define ADD_HALF_PRODUCTS(first, second, x, w) do { \
    first += (uint32_t)((x)[0] * (w)[0]); \
    second += (uint32_t)((x)[1] * (w)[1]); \
} while (0)
#endif

/* The sum of the products of four int8 values at x and at w, which are aligned to a word. */
SMALL_HELPER int32_t add_four_products(int32_t sum, const int8_t *x, const int8_t *w)
{
#ifdef HAS_DSP
    uint32_t values = *(const packed_word *)(const void *)x, weights = *(const packed_word *)(const void *)w, a, b;
    __asm__("sxtb16 %1, %3\n\tsxtb16 %2, %4\n\tsmlad %0, %1, %2, %0\n\t"
            "sxtb16 %1, %3, ror #8\n\tsxtb16 %2, %4, ror #8\n\tsmlad %0, %1, %2, %0"
            : "+r"(sum), "=&r"(a), "=&r"(b) : "r"(values), "r"(weights));
    return sum;
#else
    return sum + x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3];
#endif
}
