typedef uint32_t __attribute__((may_alias)) word; /* four int8 or two int16 values */
typedef uint32_t __attribute__((may_alias, aligned(1))) loose_word;
typedef int16_t __attribute__((may_alias)) half_word;

/* Bytes 0 and 2 as two int16 values. */
SMALL_HELPER uint32_t even_bytes(uint32_t x)
{
    uint32_t y;
    __asm__("sxtb16 %0, %1" : "=r"(y) : "r"(x));
    return y;
}

SMALL_HELPER uint32_t odd_bytes(uint32_t x)
{
    uint32_t y;
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(y) : "r"(x));
    return y;
}

SMALL_HELPER uint32_t larger_bytes(uint32_t a, uint32_t b)
{
    uint32_t y;
    __asm__("ssub8 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(y) : "r"(a), "r"(b) : "cc");
    return y;
}

SMALL_HELPER void fill_words(word *to, int32_t count, int32_t stride, uint32_t value)
{
    UNROLL(2)
    for (int32_t i = 0; i < count; i++, to += stride) {
        *to = value;
        __asm__(""); /* keeps the loop from becoming a call to a byte-wise memset */
    }
}

/* Loads in a row overlap on the bus, so this keeps the compiler from parting them. */
#define TOGETHER(a, b, c, d) __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d))

SMALL_HELPER void widen_word(word *to, uint32_t bytes, int32_t stride)
{
    to[0] = even_bytes(bytes);
    to[stride] = odd_bytes(bytes);
}

SMALL_HELPER void widen_words(word *to, const word *from, int32_t count, int32_t stride)
{
    UNROLL(1)
    for (int32_t left = count / 4; left; left--, from += 4, to += 8 * stride) {
        uint32_t a = from[0], b = from[1], c = from[2], d = from[3];
        TOGETHER(a, b, c, d);
        widen_word(to, a, stride);
        widen_word(to + 2 * stride, b, stride);
        widen_word(to + 4 * stride, c, stride);
        widen_word(to + 6 * stride, d, stride);
    }
    UNROLL(3)
    for (int32_t i = 0; i < count % 4; i++) widen_word(to + 2 * i * stride, from[i], stride);
}

SMALL_HELPER void spread_words(word *to, const word *from, int32_t count, int32_t stride)
{
    UNROLL(4)
    for (int32_t i = 0; i < count; i++) to[i * stride] = from[i];
}

/* Every stride-th element goes into one half of a word. */
#define WIDEN_HALVES(type, target, source, count, stride) \
    do { \
        half_word *half = target; \
        const type *next = source; \
        int32_t left = count; \
        for (; left >= 4; left -= 4, half += 8, next += 4 * stride) { \
            int32_t a = next[0], b = next[stride], c = next[2 * stride], d = next[3 * stride]; \
            TOGETHER(a, b, c, d); \
            half[0] = (int16_t)a, half[2] = (int16_t)b, half[4] = (int16_t)c, half[6] = (int16_t)d; \
        } \
        for (; left > 0; left--, half += 2, next += stride) *half = *next; \
    } while (0)
