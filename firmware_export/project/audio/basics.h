/* Hints to the compiler, and a square root that needs no maths library. */

#if defined(__GNUC__)
#define ALWAYS_INLINE static inline __attribute__((always_inline, unused))
#define NEVER_INLINE static __attribute__((noinline, unused))
#define UNROLL_TWICE _Pragma("GCC unroll 2")
#define UNROLL_FOUR_TIMES _Pragma("GCC unroll 4")
#else
#define ALWAYS_INLINE static inline
#define NEVER_INLINE static
#define UNROLL_TWICE
#define UNROLL_FOUR_TIMES
#endif

ALWAYS_INLINE void take_root(float *place)
{
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && (__ARM_FP & 4)
    float value;
    __asm__("vldr %0, %1\n vsqrt.f32 %0, %0\n vstr %0, %1" : "=&t"(value), "+Uv"(*place));
#elif defined(__GNUC__) && defined(__riscv_fsqrt) && defined(__riscv_flen)
    __asm__("fsqrt.s %0, %0" : "+f"(*place));
#else
    /* Halving and negating the exponent guesses 1 / root within 9 %; each of Newton's steps squares the error. */
    const float value = *place;
    union {
        float real;
        uint32_t bits;
    } inverse;
    inverse.real = value;
    inverse.bits = 0x5F400000u - (inverse.bits >> 1);
    for (int step = 0; step < 3; step++) {
        inverse.real *= 1.5f - 0.5f * value * inverse.real * inverse.real;
    }
    *place = value * inverse.real;
#endif
}

/* Turn the powers of bins 0 to `last`, which lie two floats apart, into magnitudes. */
NEVER_INLINE void take_roots(float *bins, uint32_t last)
{
    for (uint32_t left = (last + 1) / 4; left; left--, bins += 8) {
        take_root(bins);
        take_root(bins + 2);
        take_root(bins + 4);
        take_root(bins + 6);
    }
    for (uint32_t left = (last + 1) % 4; left; left--, bins += 2) {
        take_root(bins);
    }
}
