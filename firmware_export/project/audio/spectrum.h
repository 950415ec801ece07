/* The spectrum of one frame of PCM, whose length is a power of two from 32 up.
 *
 * Even and odd samples become the parts of size / 2 complex points, which an in-place radix-4 transform turns into
 * two interleaved spectra; a last pass joins those. Every table comes from firmware_export/project/audio_tables.py. */

/* Window the samples, and take 4-point transforms of them, stored in bit-reversed order. */
NEVER_INLINE void first_pass(const int16_t *samples, const float *window, const uint16_t *order, uint32_t size,
                             float *work)
{
    const uint32_t quarter = size / 4;
    const int16_t *const end = samples + quarter;
    for (; samples < end; samples += 4, window += 16, order += 2) {
        UNROLL_TWICE
        for (uint32_t lane = 0; lane < 4; lane += 2 * LANES) {
            float *const to = work + order[lane / 2];
            const lanes a = load_windowed(samples + lane, window + lane);
            const lanes c = load_windowed(samples + lane + 2 * quarter, window + lane + 8);
            const lanes even_sum = plus(a, c), even_difference = minus(a, c);
            const lanes b = load_windowed(samples + lane + quarter, window + lane + 4);
            const lanes d = load_windowed(samples + lane + 3 * quarter, window + lane + 12);
            const lanes odd_sum = plus(b, d), odd_difference = minus(b, d);
            store_apart(to, size / 2, plus(even_sum, odd_sum));
            store_apart(to + 2, size / 2, minus_i_times(even_difference, odd_difference));
            store_apart(to + 4, size / 2, minus(even_sum, odd_sum));
            store_apart(to + 6, size / 2, plus_i_times(even_difference, odd_difference));
        }
    }
}

/* Join each four neighbouring transforms of `span` floats into one. */
NEVER_INLINE void radix4_pass(float *work, uint32_t size, uint32_t span, const float *twiddles)
{
    for (float *group = work; group < work + size; group += 4 * span) {
        float *p0 = group, *p1 = p0 + span, *p2 = p1 + span, *p3 = p2 + span;
        const float *turns = twiddles;
        for (uint32_t left = span / 4; left; left--, turns += 12) {
            UNROLL_TWICE
            for (uint32_t lane = 0; lane < 4; lane += 2 * LANES) {
                const lanes c = times(load(p1), load(turns + lane + 4)), a = load(p0);
                const lanes even_sum = plus(a, c), even_difference = minus(a, c);
                const lanes b = times(load(p2), load(turns + lane)), d = times(load(p3), load(turns + lane + 8));
                const lanes odd_sum = plus(b, d), odd_difference = minus(b, d);
                store(p0, plus(even_sum, odd_sum));
                store(p1, minus_i_times(even_difference, odd_difference));
                store(p2, minus(even_sum, odd_sum));
                store(p3, plus_i_times(even_difference, odd_difference));
                p0 += 2 * LANES, p1 += 2 * LANES, p2 += 2 * LANES, p3 += 2 * LANES;
            }
        }
    }
}

/* Join the two halves of `work`, where the number of points is not a power of four. */
NEVER_INLINE void radix2_pass(float *work, uint32_t span, const float *turns)
{
    for (float *const end = work + span; work < end; work += 2 * LANES, turns += 2 * LANES) {
        const lanes a = load(work), b = times(load(work + span), load(turns));
        store(work, plus(a, b));
        store(work + span, minus(a, b));
    }
}

/* Join the spectra of the even and odd samples, and keep each bin's power. The window carries the factor 1/2. */
NEVER_INLINE void power_pass(float *work, uint32_t size, const float *turns)
{
    float *low = work, *high = work + size, *const middle = work + size / 2;
    high[0] = low[0];
    high[1] = low[1];
    for (; low < middle; low += 2 * LANES, high -= 2 * LANES, turns += 2 * LANES) {
        const lanes a = load(low), b = load_mirrored(high);
        const lanes even = plus(a, b), odd = times(minus(a, b), load(turns));
        store_power(low, minus_i_times(even, odd));
        store_power_mirrored(high, plus_i_times(even, odd));
    }
    middle[0] = 4.0f * (middle[0] * middle[0] + middle[1] * middle[1]);
}

/* Leave the power of bin k in work[2 * k], for k up to size / 2. `work` has size + 2 floats. */
static inline void power_spectrum(const int16_t *samples, const float *window, const uint16_t *order,
                                  const float *twiddles, uint32_t size, float *work)
{
    uint32_t span = 8;
    first_pass(samples, window, order, size, work);
    for (; 4 * span <= size; twiddles += 3 * span, span *= 4) {
        radix4_pass(work, size, span, twiddles);
    }
    if (span < size) {
        radix2_pass(work, span, twiddles);
        twiddles += span;
    }
    power_pass(work, size, twiddles);
}
