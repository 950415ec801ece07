/* The steps of TFLite Micro's micro front end, each rounded as the original rounds it. firmware_export/metadata.py
 * describes them. A complex point is a word with its real part in the lower half; sums of parts wrap at 16 bits. */

typedef struct {
    int32_t real, imaginary;
} micro_point;

ALWAYS_INLINE micro_point point_of(int32_t real, int32_t imaginary)
{
    micro_point z;
    z.real = real;
    z.imaginary = imaginary;
    return z;
}

ALWAYS_INLINE uint32_t packed(int32_t real, int32_t imaginary) { return (uint16_t)real | (uint32_t)imaginary << 16; }
ALWAYS_INLINE micro_point unpacked(uint32_t word) { return point_of((int16_t)word, (int32_t)word >> 16); }
ALWAYS_INLINE int32_t rounded(int32_t product) { return (product + 0x4000) >> 15; }

ALWAYS_INLINE micro_point divided(uint32_t word, int32_t divisor)
{
    const micro_point z = unpacked(word);
    return point_of(rounded(z.real * (32767 / divisor)), rounded(z.imaginary * (32767 / divisor)));
}

ALWAYS_INLINE micro_point rotated(micro_point z, const int16_t *root)
{
    return point_of(rounded(z.real * root[0] - z.imaginary * root[1]), rounded(z.real * root[1] + z.imaginary * root[0]));
}

ALWAYS_INLINE uint32_t energy(int32_t real, int32_t imaginary)
{
    return (uint32_t)((int16_t)real * (int16_t)real) + (uint32_t)((int16_t)imaginary * (int16_t)imaginary);
}

/* Window `count` pairs of samples into their places among `size` points. Returns the shift that filled 16 bits. */
NEVER_INLINE uint32_t micro_window(const int16_t *samples, const int16_t *window, const uint16_t *order, uint32_t count,
                                   uint32_t size, uint32_t *points)
{
    uint32_t any = 0, index = 0;
    for (; index < count; index++, samples += 2, window += 2) {
        const int32_t even = samples[0] * window[0] >> 12, odd = samples[1] * window[1] >> 12;
        any |= (uint32_t)(even < 0 ? -even : even) | (uint32_t)(odd < 0 ? -odd : odd);
        points[order[index]] = packed(even, odd);
    }
    for (; index < size; index++) {
        points[order[index]] = 0;
    }
    const uint32_t boost = 15 - bit_length(any & 0x7FFF); /* the original overlooks -32768 */
    const uint32_t kept = 0xFFFF0000u << boost | 0xFFFF;
    if (boost) {
        UNROLL_FOUR_TIMES
        for (index = 0; index < size; index++) {
            points[index] = points[index] << boost & kept;
        }
    }
    return boost;
}

/* Join four points, `span` apart. A null `root` stands for 1, which changes no quarter of a part. */
ALWAYS_INLINE void micro_butterfly(uint32_t *point, uint32_t span, const int16_t *root, uint32_t step)
{
    const micro_point a = divided(point[0], 4);
    const micro_point c = root ? rotated(divided(point[2 * span], 4), root + 2 * step) : divided(point[2 * span], 4);
    const micro_point even_sum = point_of(a.real + c.real, a.imaginary + c.imaginary);
    const micro_point even_difference = point_of(a.real - c.real, a.imaginary - c.imaginary);
    const micro_point b = root ? rotated(divided(point[span], 4), root + step) : divided(point[span], 4);
    const micro_point d = root ? rotated(divided(point[3 * span], 4), root + 3 * step) : divided(point[3 * span], 4);
    const micro_point odd_sum = point_of(b.real + d.real, b.imaginary + d.imaginary);
    const micro_point odd_difference = point_of(b.real - d.real, b.imaginary - d.imaginary);
    point[0] = packed(even_sum.real + odd_sum.real, even_sum.imaginary + odd_sum.imaginary);
    point[2 * span] = packed(even_sum.real - odd_sum.real, even_sum.imaginary - odd_sum.imaginary);
    point[span] = packed(even_difference.real + odd_difference.imaginary, even_difference.imaginary - odd_difference.real);
    point[3 * span] = packed(even_difference.real - odd_difference.imaginary, even_difference.imaginary + odd_difference.real);
}

/* Transform `size` points in place. `roots` holds the parts of exp(-pi i k / size). */
NEVER_INLINE void micro_transform(uint32_t *points, uint32_t size, const int16_t *roots)
{
    uint32_t *const end = points + size;
    uint32_t span = 1, step = size; /* from one point's root to the next one's, in parts */
    if (size & 0xAAAAAAAAu) {
        for (uint32_t *point = points; point < end; point += 2) {
            const micro_point a = divided(point[0], 2), b = divided(point[1], 2);
            point[0] = packed(a.real + b.real, a.imaginary + b.imaginary);
            point[1] = packed(a.real - b.real, a.imaginary - b.imaginary);
        }
        span = 2, step /= 2;
    }
    for (; span < size; span *= 4, step /= 4) {
        for (uint32_t *group = points; group < end; group += 4 * span) {
            micro_butterfly(group, span, NULL, 0);
            for (uint32_t index = 1; index < span; index++) {
                micro_butterfly(group + index, span, roots, index * step);
            }
        }
    }
}

/* Turn the transform of paired samples into the energies of bins 1 to `size`. */
NEVER_INLINE void micro_energies(uint32_t *points, uint32_t size, const int16_t *roots)
{
    const int16_t *root = roots + size + 2;
    points[0] = points[size] = 0;
    for (uint32_t *low = points + 1, *high = points + size - 1; low <= high; low++, high--, root += 2) {
        const micro_point a = divided(*low, 2), mirror = unpacked(*high);
        const micro_point b = divided(packed(mirror.real, -mirror.imaginary), 2);
        const micro_point even = unpacked(packed(a.real + b.real, a.imaginary + b.imaginary));
        const micro_point turned = rotated(unpacked(packed(a.real - b.real, a.imaginary - b.imaginary)), root);
        const micro_point odd = point_of((int16_t)turned.real, (int16_t)turned.imaginary);
        *low = energy((even.real + odd.real) >> 1, (even.imaginary + odd.imaginary) >> 1);
        *high = energy((even.real - odd.real) >> 1, (odd.imaginary - even.imaginary) >> 1);
    }
}

/* The nearest whole root, by long division in two bits at a time. A value of 32 bits has a root of 16. */
ALWAYS_INLINE uint32_t nearest_root(uint64_t value)
{
    const uint32_t high = (uint32_t)(value >> 32), low = (uint32_t)value;
    uint32_t root = 0, rest = 0;
    for (uint32_t word = high, pairs = (bit_length(high) + 1) / 2, half = 0; half < 2; half++, word = low, pairs = 16) {
        for (word = pairs ? word << (32 - 2 * pairs) : 0; pairs; pairs--, word <<= 2) {
            rest = rest << 2 | word >> 30;
            root <<= 1;
            if (rest > 2 * root) {
                rest -= 2 * root + 1;
                root++;
            }
        }
    }
    return root + (rest > root && (high || root < 0xFFFF));
}

ALWAYS_INLINE uint32_t micro_level(const uint32_t *energies, const uint16_t *weights, uint32_t count)
{
    uint64_t sum = 0;
    for (const uint16_t *const end = weights + count; weights < end;) {
        sum = add_weighted(sum, *energies++, *weights++);
    }
    return nearest_root(sum);
}

/* Move the noise towards a band's level, and return the level without it. */
ALWAYS_INLINE uint32_t without_noise(uint32_t level, uint32_t *noise, uint16_t smoothing, uint16_t least_share)
{
    const uint32_t fine = level << 10, least = (uint32_t)(add_weighted(0, level, least_share) >> 14);
    *noise = (uint32_t)(add_weighted(add_weighted(0, fine, smoothing), *noise, (uint16_t)(0x4000 - smoothing)) >> 14);
    const uint32_t above = fine > *noise ? (fine - *noise) >> 10 : 0;
    return above > least ? above : least;
}

/* The level over a power of the noise, squared while it is small. */
ALWAYS_INLINE uint32_t against_noise(uint32_t level, uint32_t noise, const int16_t *curve, uint32_t ratio_shift)
{
    const uint32_t bits = bit_length(noise);
    const int16_t *const parabola = curve + 3 * bits;
    const int32_t place = (int32_t)((bits > 11 ? noise >> (bits - 11) : noise << (11 - bits)) & 0x3FF);
    const int32_t gain = parabola[0] + rounded(((parabola[2] * place >> 5) + parabola[1] * 32) * place);
    const uint32_t ratio = (uint32_t)(add_weighted(0, level, (uint16_t)gain) >> ratio_shift);
    return ratio < 0x2000 ? ratio * ratio >> 20 : (ratio >> 6) - 64;
}

/* 64 times the natural logarithm, and 0 for 0. */
ALWAYS_INLINE int32_t micro_log(uint32_t value, const int16_t *curve)
{
    const uint32_t octaves = bit_length(value >> 1);
    const int32_t fraction = (int32_t)(value << (31 - octaves) >> 15 & 0xFFFF);
    const int16_t *const point = curve + (fraction >> 9);
    const int32_t corrected = fraction + point[0] + ((point[1] - point[0]) * (fraction & 0x1FF) >> 16);
    const uint32_t natural = (uint32_t)(add_weighted(0x8000, (octaves << 16) + (uint32_t)corrected, 45426) >> 16);
    return (int32_t)((natural + 0x200) >> 10);
}

/* Multiply by `factor` / 2^shift, and clip. The later steps are not linear, so a gain must come first. */
NEVER_INLINE void amplify_samples(int16_t *to, const int16_t *from, uint32_t count, int32_t factor, uint32_t shift)
{
    if (factor == 1 << shift) {
        copy_samples(to, from, count);
        return;
    }
    for (const int16_t *const end = from + count; from < end; from++) {
        const int32_t value = (*from * factor + (1 << shift >> 1)) >> shift;
        *to++ = (int16_t)(value < INT16_MIN ? INT16_MIN : value > INT16_MAX ? INT16_MAX : value);
    }
}
