/* The arithmetic of log-mel features in integers. Every core gives the same bits.
 *
 * A frame is one block of floating point: its samples are shifted to fill the bits that the FFT can spare, and the
 * shift comes back as a term of the logarithms. Those are to base 2, with LOG_BITS bits of fraction. */

#define LOG_BITS 18
#define OCTAVE (1 << LOG_BITS)

typedef int32_t part;
typedef uint16_t window_weight;

/* `value` times `fraction` / 2^32, rounded down. The fraction's lower half is zero, for cores with no long multiply. */
ALWAYS_INLINE int32_t scaled(int32_t value, int32_t fraction)
{
#if defined(__thumb__) && !defined(__thumb2__)
    return (value >> 16) * (fraction >> 16) + ((value & 0xFFFF) * (fraction >> 16) >> 16);
#else
    return (int32_t)((int64_t)value * fraction >> 32);
#endif
}

/* The parts of (a + b i) times half a root. Its cosine is stored negated, since a fraction can be -1/2 but not 1/2. */
ALWAYS_INLINE part turned_real(part a, part b, part cosine, part sine) { return -scaled(a, cosine) - scaled(b, sine); }

ALWAYS_INLINE part turned_imaginary(part a, part b, part cosine, part sine)
{
    return scaled(a, sine) - scaled(b, cosine);
}

ALWAYS_INLINE void load_two(const part *from, part *to)
{
    to[0] = from[0];
    to[1] = from[1];
}

ALWAYS_INLINE part unturned_part(part value) { return value >> 1; }

ALWAYS_INLINE part windowed(mel_sample sample, window_weight weight, uint32_t shift)
{
    return (sizeof sample == 2 ? sample * (int32_t)weight : scaled(sample, (int32_t)((uint32_t)weight << 16))) >> shift;
}

/* The shift that leaves a frame's windowed samples with at most `bits` bits. */
NEVER_INLINE uint32_t block_shift(const mel_sample *samples, uint32_t count, uint32_t bits)
{
    uint32_t changes = 0; /* from each bit to the one below it: the highest lies just above the largest magnitude */
    UNROLL_FOUR_TIMES
    for (const mel_sample *const end = samples + count; samples < end; samples++) {
        const uint32_t sample = (uint32_t)*samples;
        changes |= sample ^ sample << 1;
    }
    const uint32_t needed = sizeof *samples == 2 ? bit_length(changes) + 15 : bit_length(changes >> 2);
    return needed > bits ? needed - bits : 0;
}

/* A bin's magnitude. Its power would not fit 32 bits, so the filters square it where they need to. */
ALWAYS_INLINE part bin_of(part real, part imaginary, bool rooted)
{
    uint32_t a = (uint32_t)(real < 0 ? -real : real), b = (uint32_t)(imaginary < 0 ? -imaginary : imaginary);
    const uint32_t spare = 31 - bit_length(a | b);
    (void)rooted;
    a = a << spare >> 16;
    b = b << spare >> 16;
    return (part)(interpolated(root_curve, (a * a + b * b) >> 7) >> spare);
}

/* Of a value that is not zero. */
ALWAYS_INLINE int32_t log_of(uint32_t value)
{
    const uint32_t bits = bit_length(value);
    const uint32_t fraction = interpolated(log_curve, value << (32 - bits) >> 8 & 0x7FFFFF) >> (31 - LOG_BITS);
    return (int32_t)(((bits - 1) << LOG_BITS) + fraction);
}

/* The logarithm of a filter's sum over `count` bins, which lie two parts apart. That of nothing is far below zero. */
ALWAYS_INLINE int32_t band_log(const part *bins, const uint16_t *weights, uint32_t count, bool squared)
{
    uint32_t dropped = 0;
    uint64_t sum = 0;
    if (squared) {
        uint32_t any = 0;
        for (uint32_t index = 0; index < count; index++) {
            any |= (uint32_t)bins[2 * index];
        }
        dropped = bit_length(any >> 16);
    }
    for (const uint16_t *const end = weights + count; weights < end; weights++, bins += 2) {
        const uint32_t magnitude = (uint32_t)*bins >> dropped;
        sum = add_weighted(sum, squared ? magnitude * magnitude : magnitude, *weights);
    }
    if (!sum) {
        return -1024 * OCTAVE;
    }
    const uint32_t high = (uint32_t)(sum >> 32), above = bit_length(high);
    const uint32_t top = above ? high << (32 - above) | (uint32_t)sum >> 1 >> (above - 1) : (uint32_t)sum;
    return log_of(top) + (int32_t)(above + 2 * dropped) * OCTAVE;
}

/* The logarithm of a sum, from those of its two terms. */
ALWAYS_INLINE int32_t log_of_sum(int32_t a, int32_t b)
{
    const int32_t larger = a > b ? a : b;
    const uint32_t gap = (uint32_t)(a > b ? a - b : b - a);
    if (gap >= 16 * OCTAVE) {
        return larger;
    }
    return larger + (int32_t)(interpolated(sum_curve, gap << (20 - LOG_BITS)) >> (31 - LOG_BITS));
}
