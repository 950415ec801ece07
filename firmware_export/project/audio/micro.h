/* The steps of TFLite Micro's micro front end, each rounded as the original rounds it. firmware_export/metadata.py
 * describes them. */

/* Window `count` pairs of samples into their places among `size` points. Returns the shift that filled 16 bits. */
NEVER_INLINE uint32_t micro_window(const int16_t *samples, const int16_t *window, const uint16_t *order, uint32_t count,
                                   uint32_t size, uint32_t *points)
{
    uint32_t any = 0, index = 0;
    for (; index < count; index++, samples += 2, window += 2) {
        const int32_t even = samples[0] * window[0] >> 12, odd = samples[1] * window[1] >> 12;
        any |= (uint32_t)(even < 0 ? -even : even) | (uint32_t)(odd < 0 ? -odd : odd);
        points[order[index]] = word_of(even, odd);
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

/* Join four points, `span` apart, whose roots are `step` apart. Without `turn` they are 1, which changes nothing. */
ALWAYS_INLINE void micro_butterfly(uint32_t *point, uint32_t span, const uint32_t *roots, uint32_t step, bool turn)
{
    micro_point c = divided(unpacked(point[2 * span]), 4);
    c = turn ? rotated(c, roots[2 * step]) : c;
    const micro_point a = divided(unpacked(point[0]), 4), even_sum = sum_of(a, c), even_difference = difference_of(a, c);
    micro_point b = divided(unpacked(point[span]), 4);
    b = turn ? rotated(b, roots[step]) : b;
    micro_point d = divided(unpacked(point[3 * span]), 4);
    d = turn ? rotated(d, roots[3 * step]) : d;
    const micro_point odd_sum = sum_of(b, d), odd_difference = difference_of(b, d);
    point[0] = packed(sum_of(even_sum, odd_sum));
    point[2 * span] = packed(difference_of(even_sum, odd_sum));
    point[span] = packed(minus_turned(even_difference, odd_difference));
    point[3 * span] = packed(plus_turned(even_difference, odd_difference));
}

/* Join each two neighbouring points, where their number is not a power of four. */
ALWAYS_INLINE void micro_first_pass(uint32_t *points, uint32_t size)
{
    for (uint32_t *const end = points + size; points < end; points += 2) {
        const micro_point a = divided(unpacked(points[0]), 2), b = divided(unpacked(points[1]), 2);
        points[0] = packed(sum_of(a, b));
        points[1] = packed(difference_of(a, b));
    }
}

/* Join each four neighbouring transforms of `span` points. `roots` holds exp(-pi i k / size). */
ALWAYS_INLINE void micro_pass(uint32_t *points, uint32_t size, uint32_t span, const uint32_t *roots)
{
    const uint32_t stride = size / span / 2;
    for (uint32_t *const end = points + size; points < end; points += 3 * span) {
        micro_butterfly(points++, span, roots, 0, false);
        for (uint32_t step = stride; step < span * stride; step += stride) {
            micro_butterfly(points++, span, roots, step, true);
        }
    }
}

/* Turn the transform of paired samples into the energies of bins 1 to `size`. */
NEVER_INLINE void micro_energies(uint32_t *points, uint32_t size, const uint32_t *roots)
{
    const uint32_t *root = roots + size / 2 + 1;
    points[0] = points[size] = 0;
    for (uint32_t *low = points + 1, *high = points + size - 1; low <= high; low++, high--, root++) {
        const micro_point a = divided(unpacked(*low), 2), b = divided(conjugate(unpacked(*high)), 2);
        const micro_point even = sum_of(a, b), odd = wrapped(rotated(difference_of(a, b), *root)); /* halves never wrap */
        *low = energy(half_sum(even, odd));
        *high = energy(mixed(half_difference(even, odd), half_difference(odd, even)));
    }
}

/* The nearest whole root, by steps from the curve's estimate. A value of 32 bits has a root of 16. */
ALWAYS_INLINE uint32_t nearest_root(uint64_t value)
{
    const uint32_t high = (uint32_t)(value >> 32), low = (uint32_t)value;
    const uint32_t pairs = (high ? 32 + bit_length(high) : bit_length(low)) / 2; /* the root has about so many bits */
    const uint32_t top = pairs > 15 ? high << (62 - 2 * pairs) | low >> (2 * pairs - 30) : low << (30 - 2 * pairs);
    int32_t root = (int32_t)(interpolated(root_curve, top >> 7) >> (31 - pairs));
    int32_t rest = (int32_t)(low - (uint32_t)root * (uint32_t)root);
    for (; rest > root; root++) {
        rest -= 2 * root + 1;
    }
    for (; rest <= -root && root; root--) {
        rest += 2 * root - 1;
    }
    return (uint32_t)root - (!high && root > 0xFFFF);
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
