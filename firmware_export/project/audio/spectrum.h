/* The spectrum of one frame of PCM, whose length is a power of two from 32 up.
 *
 * Even and odd samples become the parts of size / 2 complex points, which an in-place radix-4 transform turns into
 * two interleaved spectra; a last pass joins those. Every table comes from firmware_export/project/audio/fft_tables.py.
 * In integers, each pass that multiplies by roots also halves. */

#ifndef OWN_PASSES
/* Window the samples, and take 4-point transforms of them, stored in bit-reversed order. */
NEVER_INLINE void first_pass(const mel_sample *samples, const window_weight *window, const uint16_t *order,
                             uint32_t size, uint32_t shift, part *work)
{
    const uint32_t quarter = size / 4;
    const mel_sample *const end = samples + quarter;
    for (; samples < end; samples += 4, window += 16, order += 2) {
        UNROLL_TWICE
        for (uint32_t lane = 0; lane < 4; lane += 2 * LANES) {
            part *const to = work + order[lane / 2];
            const lanes a = load_windowed(samples + lane, window + lane, shift);
            const lanes c = load_windowed(samples + lane + 2 * quarter, window + lane + 8, shift);
            const lanes even_sum = plus(a, c), even_difference = minus(a, c);
            const lanes b = load_windowed(samples + lane + quarter, window + lane + 4, shift);
            const lanes d = load_windowed(samples + lane + 3 * quarter, window + lane + 12, shift);
            const lanes odd_sum = plus(b, d), odd_difference = minus(b, d);
            store_apart(to, size / 2, plus(even_sum, odd_sum));
            store_apart(to + 2, size / 2, minus_i_times(even_difference, odd_difference));
            store_apart(to + 4, size / 2, minus(even_sum, odd_sum));
            store_apart(to + 6, size / 2, plus_i_times(even_difference, odd_difference));
        }
    }
}

/* Join each four neighbouring transforms of `span` parts into one. */
NEVER_INLINE void radix4_pass(part *work, uint32_t size, uint32_t span, const part *twiddles)
{
    for (part *group = work; group < work + size; group += 4 * span) {
        part *p0 = group, *p1 = p0 + span, *p2 = p1 + span, *p3 = p2 + span;
        const part *turns = twiddles;
        for (uint32_t left = span / 4; left; left--, turns += 12) {
            UNROLL_TWICE
            for (uint32_t lane = 0; lane < 4; lane += 2 * LANES) {
                const lanes c = times(load(p1), load(turns + lane + 4)), a = unturned(load(p0));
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
#endif

/* Join the two halves of `work`, where the number of points is not a power of four. */
NEVER_INLINE void radix2_pass(part *work, uint32_t span, const part *turns)
{
    for (part *const end = work + span; work < end; work += 2 * LANES, turns += 2 * LANES) {
        const lanes a = unturned(load(work)), b = times(load(work + span), load(turns));
        store(work, plus(a, b));
        store(work + span, minus(a, b));
    }
}

/* Join the spectra of the even and odd samples, which doubles them, and keep each bin's magnitude or power. */
ALWAYS_INLINE void bins_pass(part *work, uint32_t size, const part *turns, bool rooted)
{
    part *low = work, *high = work + size, *const middle = work + size / 2;
    high[0] = low[0];
    high[1] = low[1];
    for (; low < middle; low += 2 * LANES, high -= 2 * LANES, turns += 2 * LANES) {
        const lanes a = load(low), b = load_mirrored(high);
        const lanes even = unturned(plus(a, b)), odd = times(minus(a, b), load(turns));
        store_bins(low, 2, minus_i_times(even, odd), rooted);
        store_bins(high, -2, plus_i_times(even, odd), rooted);
    }
    middle[0] = bin_of(2 * unturned_part(middle[0]), 2 * unturned_part(middle[1]), rooted);
}

/* Leave bin k in work[2 * k], for k up to size / 2. `work` has size + 2 parts. */
ALWAYS_INLINE void fast_spectrum(const mel_sample *samples, const window_weight *window, const uint16_t *order,
                                 const part *twiddles, uint32_t size, uint32_t shift, bool rooted, part *work)
{
    uint32_t span = 8;
    first_pass(samples, window, order, size, shift, work);
    for (; 4 * span <= size; twiddles += 3 * span, span *= 4) {
        radix4_pass(work, size, span, twiddles);
    }
    if (span < size) {
        radix2_pass(work, span, twiddles);
        twiddles += span;
    }
    bins_pass(work, size, twiddles, rooted);
}
