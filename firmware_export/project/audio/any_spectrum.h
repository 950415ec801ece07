/* The spectrum of one frame of PCM of any even length. It is slower than the one for powers of two.
 *
 * Even and odd samples become the parts of complex points, which a self-sorting transform takes in a pass for each
 * prime factor of their number. In integers, each pass also halves. `roots` holds exp(-2 pi i k / size) for each k. */

/* `from` holds `count * factor` interleaved transforms of `length` points. Join them into `count`. */
NEVER_INLINE void any_pass(const part *from, part *to, uint32_t count, uint32_t length, uint32_t factor,
                           const part *roots)
{
    const uint32_t apart = 2 * count, round = 4 * count * length * factor; /* in parts; all the roots */
    for (uint32_t bin = 0, shorter = 0; bin < length * factor; bin++, shorter = shorter + 1 < length ? shorter + 1 : 0) {
        const uint32_t step = 4 * bin * count;
        const part *terms = from + shorter * apart * factor;
        for (const part *const end = terms + apart; terms < end; terms += 2, to += 2) {
            part real = unturned_part(terms[0]), imaginary = unturned_part(terms[1]);
            const part *z = terms + apart;
            for (uint32_t left = factor - 1, turn = step; left; left--, z += apart) {
                real += turned_real(z[0], z[1], roots[turn], roots[turn + 1]);
                imaginary += turned_imaginary(z[0], z[1], roots[turn], roots[turn + 1]);
                turn += step;
                turn -= turn >= round ? round : 0;
            }
            to[0] = real;
            to[1] = imaginary;
        }
    }
}

/* Leave twice bin k in work[2 * k], for k up to size / 2. `work` has 2 * size + 4 parts. */
ALWAYS_INLINE void any_spectrum(const mel_sample *samples, const window_weight *window, const part *roots,
                                uint32_t size, uint32_t shift, bool rooted, part *work)
{
    part *from = work, *to = work + size + 2;
    for (uint32_t index = 0; index < size; index++) {
        from[index] = windowed(samples[index], window[index], shift);
    }
    for (uint32_t count = size / 2, length = 1, factor = 2; count > 1; length *= factor) {
        part *const filled = to;
        while (count % factor) {
            factor++;
        }
        count /= factor;
        any_pass(from, to, count, length, factor, roots);
        to = from;
        from = filled;
    }
    /* Join the spectra of the even and odd samples. */
    from[size] = from[0];
    from[size + 1] = from[1];
    for (uint32_t low = 0, high = size; low <= high; low += 2, high -= 2) {
        const part even_real = unturned_part(from[low] + from[high]);
        const part even_imaginary = unturned_part(from[low + 1] - from[high + 1]);
        const part real = from[low] - from[high], imaginary = from[low + 1] + from[high + 1];
        const part odd_real = turned_real(real, imaginary, roots[low], roots[low + 1]);
        const part odd_imaginary = turned_imaginary(real, imaginary, roots[low], roots[low + 1]);
        work[low] = bin_of(even_real + odd_imaginary, even_imaginary - odd_real, rooted);
        work[high] = bin_of(even_real - odd_imaginary, even_imaginary + odd_real, rooted);
    }
}
