#if defined(__GNUC__)
#define HELPER static inline __attribute__((unused))
#define SMALL_HELPER static inline __attribute__((unused, always_inline))
#define KERNEL static __attribute__((noinline))
#define ALIGNED __attribute__((aligned(8))) /* a word of flash */
/* Layers reuse memory under different types, so no access may move from one layer into another. */
#define BARRIER() __asm__ volatile("" ::: "memory")
#else
#define HELPER static inline
#define SMALL_HELPER static inline
#define KERNEL static
#define ALIGNED
#define BARRIER() ((void)0)
#endif

#if defined(__GNUC__) && __GNUC__ >= 8
#define PRAGMA(text) _Pragma(#text)
#define UNROLL(times) PRAGMA(GCC unroll times)
#else
#define UNROLL(times)
#endif

#if defined(__cplusplus) && !defined(restrict)
#define restrict __restrict
#endif

#define STARTS 1u
#define ENDS 2u
#define SLICE 4u

SMALL_HELPER void copy_step(char *to, const char *from, uint32_t bytes)
{
    uint32_t done = 0;
#if defined(__GNUC__) && defined(__ARM_FEATURE_UNALIGNED)
    for (; done < bytes / 32 * 32; done += 32) __builtin_memcpy(to + done, from + done, 32); /* becomes word moves */
    if (bytes & 16) __builtin_memcpy(to + done, from + done, 16), done += 16;
#elif defined(__GNUC__)
    typedef uint32_t __attribute__((may_alias)) any_word;
    if (((uintptr_t)to | (uintptr_t)from) % 4 == 0) {
        UNROLL(4)
        for (; done < bytes / 4 * 4; done += 4)
            *(any_word *)(void *)(to + done) = *(const any_word *)(const void *)(from + done);
    }
#endif
    for (; done < bytes; done++) to[done] = from[done];
}

HELPER void repeat_bytes(char *to, uint32_t bytes, const char *pattern, uint32_t pattern_bytes)
{
    for (uint32_t done = 0, next = 0; done < bytes; done++, next = next + 1 < pattern_bytes ? next + 1 : 0)
        to[done] = pattern[next];
}

/* Points at the steps first, first + dilation, ... of a value whose step j lies in slot (start + j) % depth. */
SMALL_HELPER void find_steps(const void **steps, int32_t count, int32_t first, int32_t dilation, uint32_t length,
                             const char *slots, uint32_t start, uint32_t depth, uint32_t step_bytes,
                             const void *padding)
{
    for (int32_t i = 0; i < count; i++) {
        const uint32_t step = (uint32_t)(first + i * dilation);
        steps[i] = step < length ? slots + (start + step) % depth * step_bytes : padding;
    }
}

/* The same where no step is padding, and the dilation is at most the depth. */
SMALL_HELPER void find_inner_steps(const void **steps, int32_t count, int32_t first, uint32_t dilation,
                                   const char *slots, uint32_t start, uint32_t depth, uint32_t step_bytes)
{
    uint32_t offset = (start + (uint32_t)first) % depth * step_bytes;
    for (int32_t i = 0; i < count; i++) {
        steps[i] = slots + offset;
        offset += dilation * step_bytes;
        if (offset >= depth * step_bytes) offset -= depth * step_bytes;
    }
}

/* Integer arithmetic, rounded as TFLite Micro rounds it. Right shifts of negative numbers are taken to be arithmetic. */

/* GCC does not find these instructions by itself. */
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_SAT)
#define HAS_THUMB_2
#endif

SMALL_HELPER int32_t clamp(int32_t x, int32_t low, int32_t high)
{
#ifdef HAS_THUMB_2
    if (__builtin_constant_p(low) && __builtin_constant_p(high) && low == ~high && (high == 127 || high == 32767)) {
        if (high == 127) __asm__("ssat %0, #8, %1" : "=r"(x) : "r"(x));
        else __asm__("ssat %0, #16, %1" : "=r"(x) : "r"(x));
        return x;
    }
#endif
    x = x < low ? low : x;
    return x > high ? high : x;
}

SMALL_HELPER int32_t high_product(int32_t a, int32_t b)
{
#ifdef HAS_THUMB_2
    int32_t low, high;
    __asm__("smull %0, %1, %2, %3\n\tlsrs %0, %0, #31\n\tadc %0, %0, %1, lsl #1"
            : "=r"(low), "=r"(high) : "r"(a), "r"(b) : "cc");
    return low;
#else
    return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
#endif
}

/* x / 2^shift for a shift from 1 to 31, with halves rounded away from zero. */
SMALL_HELPER int32_t round_shift(int32_t x, int32_t shift)
{
    const int32_t halves = (x - (x < 0)) >> (shift - 1);
    return halves - (halves >> 1);
}

/* x * multiplier * 2^(shift - 31) */
SMALL_HELPER int32_t rescale(int32_t x, int32_t multiplier, int32_t shift)
{
    if (shift < 0) return round_shift(high_product(x, multiplier), -shift);
    return high_product((int32_t)((uint32_t)x << shift), multiplier);
}

HELPER int32_t rescale_wide(int64_t x, int32_t multiplier, int32_t shift)
{
    const int32_t reduced = multiplier < 0x7fff0000 ? (multiplier + 0x8000) >> 16 : 0x7fff;
    return (int32_t)((((int64_t)((uint64_t)x * (uint32_t)reduced) >> (14 - shift)) + 1) >> 1);
}

HELPER int32_t leading_zeros(uint32_t x)
{
#if defined(__GNUC__) && defined(__ARM_FEATURE_CLZ)
    return __builtin_clz(x | 1);
#else
    int32_t count = 0;
    for (; count < 31 && !(x >> 31); x <<= 1) count++;
    return count;
#endif
}

/* With 31 fractional bits in and out. The estimate of Newton's method has 29. */
HELPER int32_t one_over_one_plus(int32_t x)
{
    const int32_t half = (x >> 1) + 0x40000000;
    int32_t estimate = 1515870810 + high_product(half, -1010580540); /* 48/17 - 32/17 * half */
    for (int i = 0; i < 3; i++) estimate += 4 * high_product(estimate, 0x20000000 - high_product(half, estimate));
    return estimate >= 0x40000000 ? INT32_MAX : 2 * estimate;
}

/* a / b * multiplier * 2^(shift - 31), for values of 9 bits. A division by zero saturates. */
HELPER int32_t quotient(int32_t a, int32_t b, int32_t multiplier, int32_t shift)
{
    if (a == 0 || b == 0) return a * 256;
    a = b < 0 ? -a : a;
    b = b < 0 ? -b : b;
    const int32_t room = leading_zeros((uint32_t)b), headroom = leading_zeros((uint32_t)(a < 0 ? ~a : a) * 2 + 1);
    const int32_t reciprocal = one_over_one_plus((int32_t)((uint32_t)b << room & 0x7fffffffu));
    const int32_t product = high_product(rescale(a, reciprocal, headroom), multiplier);
    shift += room - 31 - headroom;
    return shift < -31 ? 0 : shift < 0 ? round_shift(product, -shift) : a * 256;
}

/* 1 / sqrt(x) as a multiplier and a shift for rescale(), by five steps of Newton's method with 28 fractional bits. */
HELPER int32_t inverse_root(int32_t x, int32_t *shift)
{
    int32_t pairs = 0, estimate = 0x10000000;
    *shift = 0;
    if (x <= 1) return INT32_MAX;
    for (; x >= 0x20000000; x /= 4) pairs--;
    for (; x < 0x8000000; x *= 4) pairs++;
    const int32_t half = round_shift(x >> 1, 1);
    for (int i = 0; i < 5; i++) {
        const int32_t cube = 64 * clamp(high_product(high_product(estimate, estimate), estimate), 0, 0x1ffffff);
        estimate = 8 * (high_product(estimate, 0x18000000) - high_product(half, cube));
    }
    *shift = pairs < 11 ? pairs - 11 : 0;
    return high_product(estimate, 1518500250) << (pairs > 11 ? pairs - 11 : 0); /* times the root of 1/2 */
}

/* 2^20 / sqrt(x) */
HELPER int32_t fine_inverse_root(int32_t x)
{
    int32_t shift;
    const int32_t multiplier = inverse_root(x, &shift);
    return rescale(1, multiplier, shift + 20);
}

/* ln x for x from 1 up, with 19 fractional bits in and 26 out. x is a power of root 2 times a mantissa near the fourth
 * root of 1/2, whose logarithm is a ratio of polynomials. */
HELPER int32_t fixed_log(int32_t x)
{
    const int32_t root_half = 1518500250, centre = 1805811301;
    const int32_t room = leading_zeros((uint32_t)x), other_room = leading_zeros((uint32_t)high_product(x, root_half)) - 1;
    const int64_t odd = 2 * (int64_t)high_product(x << (room - 1), root_half), even = (int64_t)x << other_room;
    const int32_t mantissa = (int32_t)(odd < even ? odd : even);
    const int32_t quarters = 49 - 4 * room > 47 - 4 * other_room ? 49 - 4 * room : 47 - 4 * other_room;
    const int32_t mean = (int32_t)(((int64_t)mantissa + centre + 1) / 2), gap = 2 * (mantissa - centre);
    const int32_t square = high_product(gap, gap);
    const int32_t above = high_product(gap, mantissa) + high_product(high_product(gap, square), 117049297);
    const int32_t below = high_product(mean, 1057819769 + gap + high_product(127690142, square)) + high_product(638450708, gap);
    return 2 * (high_product(quarters * 0x800000, 1488522236) + high_product(round_shift(above, 6), one_over_one_plus(below)));
}

/* 513 knots span the range of an int16. */
HELPER int32_t interpolate(int32_t x, const int16_t *knots)
{
    const int16_t *const pair = knots + 256 + (x >> 7);
    return (int16_t)(pair[0] + (((int16_t)(pair[1] - pair[0]) * (x & 127) + 64) >> 7));
}

/* The logistic function between its knots, which lie 2^bits apart, with 16 + bits fractional bits. */
HELPER int32_t logistic_of_magnitude(int32_t x, int32_t bits, const uint16_t *knots, int32_t saturated)
{
    const int32_t magnitude = x < 0 ? -x : x, knot = magnitude >> bits;
    if (knot >= 255) return saturated;
    return ((int32_t)knots[knot] << bits) + (magnitude - (knot << bits)) * (knots[knot + 1] - knots[knot]);
}

HELPER int32_t logistic_int16(int32_t x, const uint16_t *knots)
{
    const int32_t y = logistic_of_magnitude(x, 9, knots, 0x1fffc00);
    return ((x < 0 ? 0x1ffffff - y : y) + 512) >> 10;
}

HELPER int32_t tanh_int16(int32_t x, const uint16_t *knots)
{
    const int32_t y = logistic_of_magnitude(x, 8, knots, 0xffff00) - 0x800000;
    return ((x < 0 ? -y - 1 : y) + 128) >> 8;
}

/* Floating point, without the maths library. */

SMALL_HELPER float at_least(float x, float low)
{
    return x < low ? low : x;
}

SMALL_HELPER float at_most(float x, float high)
{
    return x > high ? high : x;
}

/* Towards zero, saturating. NaN gives the lowest value. */
HELPER int32_t truncate_float(float x)
{
    return x >= 2147483648.0f ? INT32_MAX : x >= -2147483648.0f ? (int32_t)x : INT32_MIN;
}

/* Halves go away from zero. The result saturates early enough that a zero point can be added. */
HELPER int32_t round_away(float x)
{
    const int32_t halves = clamp(truncate_float(2 * x), -0x7ffffff0, 0x7ffffff0);
    return halves - halves / 2;
}

SMALL_HELPER float from_half(uint16_t half)
{
    float_bits x;
    /* Every FPU that fuses multiply-adds converts halves, though GCC's __ARM_FP denies it on the M4. */
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && ((__ARM_FP & 2) || defined(__ARM_FEATURE_FMA))
    x.bits = half;
    __asm__("vcvtb.f32.f16 %0, %0" : "+t"(x.real));
    return x.real;
#else
    x.bits = (uint32_t)(half & 0x8000) << 16 | (uint32_t)(half & 0x7fff) << 13;
    return x.real * 5.19229686e33f; /* 2^112, from the two exponent biases; right for subnormal halves too */
#endif
}

/* To the nearest whole number, and halves to the even one. */
HELPER float float_nearest(float x)
{
    if (!(x > -8388608.0f && x < 8388608.0f)) return x;
    const int32_t away = round_away(x);
    const float gap = (float)away - x;
    return (float)(away - ((away & 1) && (gap == 0.5f || gap == -0.5f) ? (int32_t)(2 * gap) : 0));
}

HELPER float float_floor(float x)
{
    const float whole = x > -8388608.0f && x < 8388608.0f ? (float)(int32_t)x : x;
    return whole > x ? whole - 1.0f : whole;
}

/* Correctly rounded, so that all targets agree. */
HELPER float float_sqrt(float x)
{
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && (__ARM_FP & 4)
    __asm__("vsqrt.f32 %0, %0" : "+t"(x));
    return x;
#else
    float_bits value;
    value.real = x;
    if (value.bits - 1u >= 0x7f7fffffu) return x < 0 ? float_from_bits(0x7fc00000u) : x; /* not positive and finite */
    int32_t exponent = (int32_t)(value.bits >> 23);
    uint32_t rest = exponent ? (value.bits & 0x7fffffu) | 0x800000u : value.bits << 1, root = 0;
    for (; rest < 0x800000u; rest <<= 1) exponent--;
    rest <<= exponent & 1 ? 1 : 2;
    for (uint32_t bit = 0x1000000u; bit; bit >>= 1, rest <<= 1) { /* the long-hand method, with one bit to round by */
        if (2 * root + bit > rest) continue;
        rest -= 2 * root + bit;
        root += bit;
    }
    return float_from_bits((uint32_t)((exponent + 125) >> 1 << 23) + ((root + 1) >> 1));
#endif
}

/* sin(x + quarters * pi / 2). Within 1e-6 up to |x| = 10,000. */
HELPER float shifted_sine(float x, int32_t quarters)
{
    const int32_t turns = round_away(x * 0.636619772f);
    const float r = x - (float)turns * 1.5703125f - (float)turns * 4.83751297e-4f - (float)turns * 7.54978995e-8f;
    const float z = r * r, cosine = 1.0f + z * (-0.5f + z * (1.0f / 24 + z * (-1.0f / 720 + z * (1.0f / 40320))));
    const float y = (turns + quarters) & 1 ? cosine : r + r * z * (-1.0f / 6 + z * (1.0f / 120 + z * (-1.0f / 5040)));
    return (turns + quarters) & 2 ? -y : y;
}

#define float_sin(x) shifted_sine(x, 0)
#define float_cos(x) shifted_sine(x, 1)

HELPER float float_tanh(float x)
{
    const float square = x * x;
    if (square < 0.01f) return x + x * square * (-1.0f / 3 + square * (2.0f / 15)); /* where the other form cancels */
    return 1.0f - 2.0f / (float_exp(2 * x) + 1.0f);
}
