/* The exponential and the logarithm, within 2 units of float's last place and without a maths library. */

#if defined(__GNUC__)
#define MATH_FUNCTION static inline __attribute__((unused))
#else
#define MATH_FUNCTION static inline
#endif

typedef union {
    float real;
    uint32_t bits;
} float_bits;

/* ln 2 in two parts, of which the first has so few bits that its products with exponents are exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW (-2.12194440e-4f)

MATH_FUNCTION float float_from_bits(uint32_t bits)
{
    float_bits value;
    value.bits = bits;
    return value.real;
}

MATH_FUNCTION float float_exp(float x)
{
    if (!(x > -104.0f && x < 89.0f)) {
        return x < 0.0f ? 0.0f : x * float_from_bits(0x7F800000u); /* infinite, or still not a number */
    }
    const int32_t twos = (int32_t)(x * 1.44269504f + (x < 0.0f ? -0.5f : 0.5f));
    const float r = x - (float)twos * LN2_HIGH - (float)twos * LN2_LOW;
    const float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    const float series = 1.0f + (r + r * r * (0.5f + r * (1.0f / 6 + r * tail)));
    /* Two factors, since a power of two near the ends of the range is no normal float. */
    return series * float_from_bits((uint32_t)(127 + twos / 2) << 23) *
           float_from_bits((uint32_t)(127 + twos - twos / 2) << 23);
}

/* ln(x * 2^twos), for a positive normal x. */
MATH_FUNCTION float normal_log(float x, int32_t twos)
{
    float_bits value;
    value.real = x;
    /* x = m * 2^twos with m within a factor of sqrt 2 of 1, and ln m = 2 artanh((m - 1) / (m + 1)). */
    value.bits += 0x3F800000u - 0x3F3504F3u;
    twos += (int32_t)(value.bits >> 23) - 127;
    const float f = float_from_bits((value.bits & 0x007FFFFFu) + 0x3F3504F3u) - 1.0f;
    const float s = f / (f + 2.0f), z = s * s;
    const float rest = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
    return (float)twos * LN2_HIGH + ((f - s * (f - rest)) + (float)twos * LN2_LOW);
}

MATH_FUNCTION float float_log(float x)
{
    float_bits value;
    value.real = x;
    if (value.bits - 0x00800000u < 0x7F000000u) {
        return normal_log(x, 0);
    }
    if (!(x > 0.0f) || value.bits == 0x7F800000u) {
        return x > 0.0f ? x : float_from_bits(x < 0.0f || value.bits << 1 ? 0x7FC00000u : 0xFF800000u);
    }
    return normal_log(x * 8388608.0f, -23);
}
