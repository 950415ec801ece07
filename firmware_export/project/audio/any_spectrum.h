/* The spectrum of one frame of PCM of any length: a self-sorting transform with a pass for each prime factor.
 * It is several times slower than the one for powers of two. */

/* Leave bin k in work[2 * k], for k up to size / 2. `work` has 4 * size parts.
 * `roots` holds exp(-2 pi i k / size) for each k below size. */
static void any_spectrum(const mel_sample *samples, const window_weight *window, const part *roots, uint32_t size,
                         uint32_t shift, bool rooted, part *work)
{
    part *from = work, *to = work + 2 * size;
    for (uint32_t index = 0; index < size; index++) {
        from[2 * index] = windowed(samples[index], window[index], shift);
        from[2 * index + 1] = 0;
    }
    /* `from` holds `count` interleaved transforms of `length` points. */
    for (uint32_t count = size, length = 1, factor = 2; count > 1; length *= factor) {
        part *const filled = to;
        while (count % factor) {
            factor++;
        }
        count /= factor;
        for (uint32_t bin = 0; bin < length * factor; bin++) {
            const part *const terms = from + 2 * (bin % length) * count * factor;
            for (uint32_t which = 0; which < count; which++, to += 2) {
                const part *z = terms + 2 * which;
                part real = unturned_part(z[0]), imaginary = unturned_part(z[1]);
                for (uint32_t left = factor - 1, turn = 0; left; left--) {
                    z += 2 * count;
                    turn += bin * count;
                    turn -= turn >= size ? size : 0;
                    real += turned_real(z[0], z[1], roots[2 * turn], roots[2 * turn + 1]);
                    imaginary += turned_imaginary(z[0], z[1], roots[2 * turn], roots[2 * turn + 1]);
                }
                to[0] = real;
                to[1] = imaginary;
            }
        }
        to = from;
        from = filled;
    }
    for (uint32_t index = 0; index <= size; index += 2) {
        work[index] = bin_of(from[index], from[index + 1], rooted);
    }
}
