/* The spectrum of one frame of PCM of any length: a self-sorting transform with a pass for each prime factor.
 * It is several times slower than the one for powers of two. */

/* Leave the power of bin k in work[2 * k], for k up to size / 2. `work` has 4 * size floats.
 * `roots` holds exp(-2 pi i k / size) for each k below size. */
static void any_power_spectrum(const int16_t *samples, const float *window, const float *roots, uint32_t size,
                               float *work)
{
    float *from = work, *to = work + 2 * size;
    for (uint32_t index = 0; index < size; index++) {
        from[2 * index] = (float)samples[index] * window[index];
        from[2 * index + 1] = 0.0f;
    }
    /* `from` holds `count` interleaved transforms of `length` points. */
    for (uint32_t count = size, length = 1, factor = 2; count > 1; length *= factor) {
        float *const filled = to;
        while (count % factor) {
            factor++;
        }
        count /= factor;
        for (uint32_t bin = 0; bin < length * factor; bin++) {
            const float *const parts = from + 2 * (bin % length) * count * factor;
            for (uint32_t which = 0; which < count; which++, to += 2) {
                float real = 0.0f, imaginary = 0.0f;
                for (uint32_t part = 0, turn = 0; part < factor; part++) {
                    const float *const z = parts + 2 * (part * count + which), *const root = roots + 2 * turn;
                    real += z[0] * root[0] - z[1] * root[1];
                    imaginary += z[0] * root[1] + z[1] * root[0];
                    turn += bin * count;
                    turn -= turn >= size ? size : 0;
                }
                to[0] = real;
                to[1] = imaginary;
            }
        }
        to = from;
        from = filled;
    }
    for (uint32_t index = 0; index <= size; index += 2) {
        work[index] = from[index] * from[index] + from[index + 1] * from[index + 1];
    }
}
