/* Complex arithmetic on LANES neighbouring values at a time: two with Helium, and otherwise one.
 * In memory, a complex value is its real part and then its imaginary part. */

#if defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)
#include <arm_mve.h>

#define LANES 2u
typedef float32x4_t lanes;

ALWAYS_INLINE lanes load(const float *from) { return vld1q_f32(from); }
ALWAYS_INLINE void store(float *to, lanes z) { vst1q_f32(to, z); }
ALWAYS_INLINE lanes plus(lanes a, lanes b) { return vaddq_f32(a, b); }
ALWAYS_INLINE lanes minus(lanes a, lanes b) { return vsubq_f32(a, b); }
ALWAYS_INLINE lanes plus_i_times(lanes a, lanes b) { return vcaddq_rot90_f32(a, b); }
ALWAYS_INLINE lanes minus_i_times(lanes a, lanes b) { return vcaddq_rot270_f32(a, b); }
ALWAYS_INLINE lanes times(lanes a, lanes b) { return vcmlaq_rot90_f32(vcmulq_f32(a, b), a, b); }

ALWAYS_INLINE lanes load_windowed(const int16_t *samples, const float *window)
{
    return vmulq_f32(vcvtq_f32_s32(vldrhq_s32(samples)), vld1q_f32(window));
}

/* Store the lanes `distance` floats apart. */
ALWAYS_INLINE void store_apart(float *to, uint32_t distance, lanes z)
{
    const uint32x4_t offsets = {0, 1, distance, distance + 1};
    vstrwq_scatter_shifted_offset_f32(to, offsets, z);
}

/* The conjugates of the value at `from` and of the one before it. */
ALWAYS_INLINE lanes load_mirrored(const float *from)
{
    const uint32x4_t offsets = {2, 3, 0, 1};
    const lanes signs = {1.0f, -1.0f, 1.0f, -1.0f};
    return vmulq_f32(vldrwq_gather_shifted_offset_f32(from - 2, offsets), signs);
}

ALWAYS_INLINE lanes squared_moduli(lanes z)
{
    const lanes squares = vmulq_f32(z, z);
    return vaddq_f32(squares, vrev64q_f32(squares));
}

ALWAYS_INLINE void store_power(float *to, lanes z) { store(to, squared_moduli(z)); }

ALWAYS_INLINE void store_power_mirrored(float *to, lanes z)
{
    const uint32x4_t offsets = {2, 3, 0, 1};
    vstrwq_scatter_shifted_offset_f32(to - 2, offsets, squared_moduli(z));
}

#else

#define LANES 1u
typedef struct {
    float real, imaginary;
} lanes;

ALWAYS_INLINE lanes pair(float real, float imaginary)
{
    lanes z;
    z.real = real;
    z.imaginary = imaginary;
    return z;
}

ALWAYS_INLINE lanes load(const float *from) { return pair(from[0], from[1]); }
ALWAYS_INLINE lanes plus(lanes a, lanes b) { return pair(a.real + b.real, a.imaginary + b.imaginary); }
ALWAYS_INLINE lanes minus(lanes a, lanes b) { return pair(a.real - b.real, a.imaginary - b.imaginary); }
ALWAYS_INLINE lanes plus_i_times(lanes a, lanes b) { return pair(a.real - b.imaginary, a.imaginary + b.real); }
ALWAYS_INLINE lanes minus_i_times(lanes a, lanes b) { return pair(a.real + b.imaginary, a.imaginary - b.real); }
ALWAYS_INLINE lanes load_mirrored(const float *from) { return pair(from[0], -from[1]); }
ALWAYS_INLINE void store_power(float *to, lanes z) { *to = z.real * z.real + z.imaginary * z.imaginary; }
ALWAYS_INLINE void store_power_mirrored(float *to, lanes z) { store_power(to, z); }

ALWAYS_INLINE void store(float *to, lanes z)
{
    to[0] = z.real;
    to[1] = z.imaginary;
}

ALWAYS_INLINE lanes times(lanes a, lanes b)
{
    return pair(a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real);
}

ALWAYS_INLINE lanes load_windowed(const int16_t *samples, const float *window)
{
    return pair((float)samples[0] * window[0], (float)samples[1] * window[1]);
}

ALWAYS_INLINE void store_apart(float *to, uint32_t distance, lanes z)
{
    (void)distance;
    store(to, z);
}

#endif
