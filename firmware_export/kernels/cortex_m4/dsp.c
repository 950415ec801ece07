typedef uint32_t __attribute__((may_alias)) word; /* four int8 or two int16 values */
typedef uint32_t __attribute__((may_alias, aligned(1))) loose_word;
typedef int16_t __attribute__((may_alias)) half_word;

SMALL_HELPER uint32_t larger_bytes(uint32_t a, uint32_t b)
{
    uint32_t y;
    __asm__("ssub8 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(y) : "r"(a), "r"(b) : "cc");
    return y;
}

/* Of `count` int8 values, with halves rounded away from zero. Raising the total lets it divide without a sign. */
SMALL_HELPER int32_t rounded_mean(int32_t total, uint32_t count)
{
    return (int32_t)(((uint32_t)total + 128 * count + count / 2 - (count % 2 == 0 && total < 0)) / count) - 128;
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

/* Bytes 0 and 2 as two int16 values, and then bytes 1 and 3. */
SMALL_HELPER void widen_word(word *to, uint32_t bytes, int32_t stride, uint32_t offsets)
{
    uint32_t even, odd;
    if (offsets) __asm__("sxtab16 %0, %3, %2\n\tsxtab16 %1, %3, %2, ror #8" : "=&r"(even), "=r"(odd) : "r"(bytes), "r"(offsets));
    else __asm__("sxtb16 %0, %2\n\tsxtb16 %1, %2, ror #8" : "=&r"(even), "=r"(odd) : "r"(bytes));
    to[0] = even;
    to[stride] = odd;
}

/* Each byte of `early` beside the same byte of `late`, as two int16 values. */
SMALL_HELPER void widen_pairs(word *to, uint32_t early, uint32_t late, int32_t stride)
{
    uint32_t low, high;
    __asm__("pkhbt %0, %2, %3, lsl #16\n\tpkhtb %1, %3, %2, asr #16" : "=&r"(low), "=r"(high) : "r"(early), "r"(late));
    widen_word(to, low, stride, 0);
    widen_word(to + 2 * stride, high, stride, 0);
}

SMALL_HELPER void widen_words(word *to, const word *from, int32_t count, int32_t stride, uint32_t offsets)
{
    UNROLL(1)
    for (int32_t left = count / 4; left; left--, from += 4, to += 8 * stride) {
        uint32_t a = from[0], b = from[1], c = from[2], d = from[3];
        TOGETHER(a, b, c, d);
        widen_word(to, a, stride, offsets);
        widen_word(to + 2 * stride, b, stride, offsets);
        widen_word(to + 4 * stride, c, stride, offsets);
        widen_word(to + 6 * stride, d, stride, offsets);
    }
    UNROLL(3)
    for (int32_t i = 0; i < count % 4; i++) widen_word(to + 2 * i * stride, from[i], stride, offsets);
}

SMALL_HELPER void spread_words(word *to, const word *from, int32_t count, int32_t stride)
{
    UNROLL(4)
    for (int32_t i = 0; i < count; i++) to[i * stride] = from[i];
}

/* Every stride-th element goes into every step-th half of a word. */
#define WIDEN_HALVES(type, target, step, source, stride, count, less) \
    do { \
        half_word *half = target; \
        const type *next = source; \
        int32_t left = count; \
        for (; left >= 4; left -= 4, half += 4 * step, next += 4 * stride) { \
            int32_t a = next[0], b = next[stride], c = next[2 * stride], d = next[3 * stride]; \
            TOGETHER(a, b, c, d); \
            half[0] = (int16_t)(a - less), half[step] = (int16_t)(b - less); \
            half[2 * step] = (int16_t)(c - less), half[3 * step] = (int16_t)(d - less); \
        } \
        for (; left > 0; left--, half += step, next += stride) *half = (int16_t)(*next - less); \
    } while (0)
