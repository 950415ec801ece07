#if defined(__thumb__) && !defined(__thumb2__)
#define HANDY(value) "+l"(value)
#else
#define HANDY(value) "+r"(value)
#endif

/* The volatile statements here fix the order of steps. Left alone, a compiler starts many at once and spills them. */
#define KEEP(value) __asm__ volatile("" : HANDY(value))

typedef int32_t __attribute__((may_alias)) pair; /* first + 65536 * second */

/* The top half of (a + 65536 b) * (d + 65536 c) is a c + b d, less one if the bottom half is negative.
 * Rounding makes up for that, and so does the carry that the shift leaves. */
#ifdef __thumb2__
#define ADD_TWO_PRODUCTS(sum, inputs, weights) \
    __asm__ volatile("add %0, %0, %1, asr #16" : "+r"(sum) : "r"(half + (uint32_t)inputs * (uint32_t)weights))
#else
#define ADD_TWO_PRODUCTS(sum, inputs, weights) \
    do { \
        int32_t product = (int32_t)((uint32_t)inputs * (uint32_t)weights); \
        __asm__ volatile(".syntax unified\n\tasrs %1, %1, #16\n\tadcs %0, %0, %1" : HANDY(sum), HANDY(product) : : "cc"); \
    } while (0)
#endif

#ifdef __riscv
#define ADD_PRODUCT(sum, input, weight) __asm__ volatile("add %0, %0, %1" : "+r"(sum) : "r"(input * weight))
#else
#define ADD_PRODUCT(sum, input, weight) __asm__ volatile("" : "=r"(sum) : "0"(sum + input * weight))
#endif

/* Four weights, each stored plus 128, as two pairs. */
SMALL_HELPER void pair_weights(pair *to, uint32_t bytes)
{
    to[0] = (int32_t)(bytes & 0x00ff00ffu) - 0x00800080;
    to[1] = (int32_t)(bytes >> 8 & 0x00ff00ffu) - 0x00800080;
}

/* Eight weights of four bits, each stored plus 8, as two words of bytes plus 128. The low nibbles come first. */
SMALL_HELPER uint32_t from_nibbles(uint32_t nibbles, int32_t half)
{
    return (nibbles >> 4 * half & 0x0f0f0f0fu) + 0x78787878u;
}

/* a * b >> 32, for b >= 0 */
SMALL_HELPER int32_t high_word(int32_t a, int32_t b)
{
#if defined(__thumb__) && !defined(__thumb2__)
    const uint32_t a_low = (uint16_t)a, b_low = (uint16_t)b;
    const int32_t a_high = a >> 16, b_high = b >> 16;
    const int32_t first = a_high * (int32_t)b_low + (int32_t)(a_low * b_low >> 16);
    const uint32_t second = a_low * (uint32_t)b_high + (uint16_t)first;
    return a_high * b_high + (first >> 16) + (int32_t)(second >> 16);
#else
    return (int32_t)((int64_t)a * b >> 32);
#endif
}

/* Both of TFLite Micro's roundings. The product keeps one more bit, so that the addend can hold both halves. */
SMALL_HELPER int8_t to_int8(int32_t sum, int32_t multiplier, int32_t addend, int32_t shift, int32_t zero_point,
                            int32_t low, int32_t high)
{
#ifndef __thumb2__
    if (low >= zero_point && sum < 0) return (int8_t)low; /* cheaper than the product and two comparisons */
#endif
    if (low < zero_point) addend += 2 * (sum >> 31);
    return (int8_t)clamp((high_word(4 * sum, multiplier) + addend) >> shift, low, high);
}
