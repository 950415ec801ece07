/* The number of bits up to and including the highest that is set. */
ALWAYS_INLINE uint32_t bit_length(uint32_t value)
{
#if defined(__GNUC__) && (defined(__ARM_FEATURE_CLZ) || defined(__riscv_zbb) || defined(__XTENSA__))
    return value ? 32 - (uint32_t)__builtin_clz(value) : 0;
#else
    static const uint8_t of_nibble[] = {0, 1, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4};
    uint32_t bits = 0;
    if (value >> 16) {
        bits = 16, value >>= 16;
    }
    if (value >> 8) {
        bits += 8, value >>= 8;
    }
    if (value >> 4) {
        bits += 4, value >>= 4;
    }
    return bits + of_nibble[value];
#endif
}

/* A positive float is its mantissa times 2 to its exponent. Reading them takes no float arithmetic. */
ALWAYS_INLINE uint32_t mantissa_of(float value, int32_t *exponent)
{
    float_bits parts;
    parts.real = value;
    *exponent = (int32_t)(parts.bits >> 23 & 0xFF) - 150;
    return (parts.bits & 0x7FFFFFu) | 0x800000u;
}

/* Add a product to a sum of 64 bits. */
ALWAYS_INLINE uint64_t add_weighted(uint64_t sum, uint32_t value, uint16_t weight)
{
#if defined(__thumb__) && !defined(__thumb2__) /* no long multiply */
    return sum + (value & 0xFFFF) * weight + ((uint64_t)((value >> 16) * weight) << 16);
#else
    return sum + (uint64_t)value * weight;
#endif
}

/* A curve at `place`, which has 16 bits of fraction. So has the result. */
ALWAYS_INLINE uint32_t interpolated(const uint16_t *curve, uint32_t place)
{
    const uint16_t *const point = curve + (place >> 16);
    return ((uint32_t)point[0] << 16) + (uint32_t)(point[1] - point[0]) * (place & 0xFFFF);
}
