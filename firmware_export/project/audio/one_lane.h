/* Complex arithmetic on one value at a time, in floats or in integers. */
#ifndef LANES
#define LANES 1u

typedef struct {
    part real, imaginary;
} lanes;

ALWAYS_INLINE lanes pair(part real, part imaginary)
{
    lanes z;
    z.real = real;
    z.imaginary = imaginary;
    return z;
}

ALWAYS_INLINE lanes load(const part *from)
{
    part parts[2];
    load_two(from, parts);
    return pair(parts[0], parts[1]);
}

ALWAYS_INLINE void store(part *to, lanes z)
{
    to[0] = z.real;
    to[1] = z.imaginary;
}

ALWAYS_INLINE lanes plus(lanes a, lanes b) { return pair(a.real + b.real, a.imaginary + b.imaginary); }
ALWAYS_INLINE lanes minus(lanes a, lanes b) { return pair(a.real - b.real, a.imaginary - b.imaginary); }
ALWAYS_INLINE lanes plus_i_times(lanes a, lanes b) { return pair(a.real - b.imaginary, a.imaginary + b.real); }
ALWAYS_INLINE lanes minus_i_times(lanes a, lanes b) { return pair(a.real + b.imaginary, a.imaginary - b.real); }
ALWAYS_INLINE lanes unturned(lanes z) { return pair(unturned_part(z.real), unturned_part(z.imaginary)); }

ALWAYS_INLINE lanes times(lanes z, lanes root)
{
    return pair(turned_real(z.real, z.imaginary, root.real, root.imaginary),
                turned_imaginary(z.real, z.imaginary, root.real, root.imaginary));
}

ALWAYS_INLINE lanes load_mirrored(const part *from)
{
    const lanes z = load(from);
    return pair(z.real, -z.imaginary);
}

ALWAYS_INLINE lanes load_windowed(const mel_sample *samples, const window_weight *window, uint32_t shift)
{
    return pair(windowed(samples[0], window[0], shift), windowed(samples[1], window[1], shift));
}

ALWAYS_INLINE void store_apart(part *to, uint32_t distance, lanes z)
{
    (void)distance;
    store(to, z);
}

ALWAYS_INLINE void store_bins(part *to, int32_t step, lanes z, bool rooted)
{
    (void)step;
    *to = bin_of(z.real, z.imaginary, rooted);
}

#endif
