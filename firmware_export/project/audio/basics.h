/* Hints to the compiler, and a copy that is quick without a C library. */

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

/* The two may overlap, if `to` comes first. */
NEVER_INLINE void copy_samples(int16_t *to, const int16_t *from, uint32_t count)
{
    const int16_t *const end = from + count;
#if defined(__GNUC__) && defined(__ARM_FEATURE_UNALIGNED)
    typedef struct __attribute__((packed, may_alias)) {
        uint32_t two;
    } unaligned;
    for (; end - from >= 16; to += 16, from += 16) {
        _Pragma("GCC unroll 8") for (uint32_t index = 0; index < 16; index += 2) {
            ((unaligned *)(to + index))->two = ((const unaligned *)(from + index))->two;
        }
    }
#else
    for (; end - from >= 4; to += 4, from += 4) {
        to[0] = from[0], to[1] = from[1], to[2] = from[2], to[3] = from[3];
    }
#endif
    while (from < end) {
        *to++ = *from++;
    }
}
