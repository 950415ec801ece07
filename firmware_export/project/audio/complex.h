/* The FFT's arithmetic in floats, on LANES neighbouring complex values at a time: two with Helium, and otherwise one.
 * In memory, a complex value is its real part and then its imaginary part. */

typedef float part;
typedef float window_weight;

#if defined(__GNUC__) && defined(__ARM_FP) && (__ARM_FP & 4) && defined(__ARM_ARCH_PROFILE) && \
    __ARM_ARCH_PROFILE == 'M' && !defined(__ARM_FEATURE_MVE) && !defined(__ARM_BIG_ENDIAN) && !defined(LOWASC_PORTABLE)
#define SCALAR_FPU
#endif

ALWAYS_INLINE void load_two(const float *from, float *to)
{
#if defined(SCALAR_FPU) && !defined(__clang__)
    typedef double __attribute__((may_alias, aligned(4))) two_floats;
    union {
        double both;
        float each[2];
    } loaded;
    __asm__("vldr %P0, %1" : "=w"(loaded.both) : "Uv"(*(const two_floats *)from));
    from = loaded.each;
#endif
    to[0] = from[0];
    to[1] = from[1];
}

/* A square root that needs no maths library. */
ALWAYS_INLINE float root_of(float value)
{
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && (__ARM_FP & 4)
    __asm__("vsqrt.f32 %0, %0" : "+t"(value));
    return value;
#elif defined(__GNUC__) && defined(__riscv_fsqrt) && defined(__riscv_flen)
    __asm__("fsqrt.s %0, %0" : "+f"(value));
    return value;
#else
    /* Halving and negating the exponent guesses 1 / root within 9 %; each of Newton's steps squares the error. */
    union {
        float real;
        uint32_t bits;
    } inverse;
    inverse.real = value;
    inverse.bits = 0x5F400000u - (inverse.bits >> 1);
    for (int step = 0; step < 3; step++) {
        inverse.real *= 1.5f - 0.5f * value * inverse.real * inverse.real;
    }
    return value * inverse.real;
#endif
}

/* A bin's magnitude if `rooted`, and otherwise its power. */
ALWAYS_INLINE float bin_of(float real, float imaginary, bool rooted)
{
    const float power = real * real + imaginary * imaginary;
    return rooted ? root_of(power) : power;
}

ALWAYS_INLINE float unturned_part(float value) { return value; }

ALWAYS_INLINE float windowed(mel_sample sample, float weight, uint32_t shift)
{
    (void)shift; /* floats need no room made for their growth */
    return (float)sample * weight;
}

/* The parts of (a + b i) times a root. */
ALWAYS_INLINE float turned_real(float a, float b, float cosine, float sine) { return a * cosine - b * sine; }
ALWAYS_INLINE float turned_imaginary(float a, float b, float cosine, float sine) { return a * sine + b * cosine; }

#if defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)
#include <arm_mve.h>

#define LANES 2u
typedef float32x4_t lanes;

ALWAYS_INLINE lanes load(const float *from) { return vld1q_f32(from); }
ALWAYS_INLINE void store(float *to, lanes z) { vst1q_f32(to, z); }
ALWAYS_INLINE lanes unturned(lanes z) { return z; }
ALWAYS_INLINE lanes plus(lanes a, lanes b) { return vaddq_f32(a, b); }
ALWAYS_INLINE lanes minus(lanes a, lanes b) { return vsubq_f32(a, b); }
ALWAYS_INLINE lanes plus_i_times(lanes a, lanes b) { return vcaddq_rot90_f32(a, b); }
ALWAYS_INLINE lanes minus_i_times(lanes a, lanes b) { return vcaddq_rot270_f32(a, b); }
ALWAYS_INLINE lanes times(lanes a, lanes b) { return vcmlaq_rot90_f32(vcmulq_f32(a, b), a, b); }

ALWAYS_INLINE lanes load_windowed(const mel_sample *samples, const float *window, uint32_t shift)
{
    const void *const from = samples;
    const int32x4_t whole = sizeof *samples == 2 ? vldrhq_s32((const int16_t *)from) : vld1q_s32((const int32_t *)from);
    (void)shift;
    return vmulq_f32(vcvtq_f32_s32(whole), vld1q_f32(window));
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

/* Store each lane's bin, the second `step` floats from the first. */
ALWAYS_INLINE void store_bins(float *to, int32_t step, lanes z, bool rooted)
{
    const lanes powers = squared_moduli(z);
    to[0] = rooted ? root_of(powers[0]) : powers[0];
    to[step] = rooted ? root_of(powers[2]) : powers[2];
}

#endif

/* A filter's sum over `count` bins, a multiple of four, which lie two floats apart. */
ALWAYS_INLINE float weighted_sum(const float *bins, const float *weights, uint32_t count)
{
    const float *const end = weights + count;
    float sum = 0.0f;
    do {
        float four[4];
        load_two(weights, four);
        load_two(weights + 2, four + 2);
        sum += (four[0] * bins[0] + four[1] * bins[2]) + (four[2] * bins[4] + four[3] * bins[6]);
        weights += 4, bins += 8;
    } while (weights < end);
    return sum;
}
