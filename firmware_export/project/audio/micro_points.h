/* The micro front end's complex arithmetic in 16 bits. In memory, a point is a word with its real part in the lower
 * half. Products are rounded to the nearest, and sums wrap. */

ALWAYS_INLINE int32_t rounded(int32_t product) { return (product + 0x4000) >> 15; }
ALWAYS_INLINE uint32_t word_of(int32_t real, int32_t imaginary) { return (uint16_t)real | (uint32_t)imaginary << 16; }

#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && !defined(LOWASC_PORTABLE)

typedef uint32_t micro_point; /* both parts at once, by the DSP instructions */

#define TWO_POINTS(name, instruction)                                                                                  \
    ALWAYS_INLINE micro_point name(micro_point a, micro_point b)                                                       \
    {                                                                                                                  \
        micro_point result;                                                                                            \
        __asm__(instruction " %0, %1, %2" : "=r"(result) : "r"(a), "r"(b));                                            \
        return result;                                                                                                 \
    }
TWO_POINTS(sum_of, "sadd16")
TWO_POINTS(difference_of, "ssub16")
TWO_POINTS(plus_turned, "sasx")
TWO_POINTS(minus_turned, "ssax")
TWO_POINTS(half_sum, "shadd16")
TWO_POINTS(half_difference, "shsub16")
TWO_POINTS(dot_product, "smuad")
TWO_POINTS(mixed, "pkhbt")

ALWAYS_INLINE micro_point unpacked(uint32_t word) { return word; }
ALWAYS_INLINE uint32_t packed(micro_point z) { return z; }
ALWAYS_INLINE micro_point conjugate(micro_point z) { return mixed(z, difference_of(0, z)); }

ALWAYS_INLINE micro_point divided(micro_point z, int32_t divisor)
{
    uint32_t real, imaginary;
    __asm__("smlabb %0, %2, %3, %4\n smlatb %1, %2, %3, %4\n pkhtb %1, %1, %0, asr #16"
            : "=&r"(real), "=r"(imaginary)
            : "r"(z), "r"(32767 / divisor * 2), "r"(0x8000));
    return imaginary;
}

ALWAYS_INLINE micro_point rotated(micro_point z, uint32_t root)
{
    uint32_t real, imaginary;
    __asm__("smlsd %0, %2, %3, %4\n smladx %1, %2, %3, %4\n lsl %1, %1, #1\n pkhtb %1, %1, %0, asr #15"
            : "=&r"(real), "=r"(imaginary)
            : "r"(z), "r"(root), "r"(0x4000));
    return imaginary;
}

#else

typedef struct {
    int32_t real, imaginary; /* not yet wrapped */
} micro_point;

ALWAYS_INLINE micro_point point_of(int32_t real, int32_t imaginary)
{
    micro_point z;
    z.real = real;
    z.imaginary = imaginary;
    return z;
}

#define TWO_POINTS(name, real, imaginary)                                                                              \
    ALWAYS_INLINE micro_point name(micro_point a, micro_point b) { return point_of(real, imaginary); }
TWO_POINTS(sum_of, a.real + b.real, a.imaginary + b.imaginary)
TWO_POINTS(difference_of, a.real - b.real, a.imaginary - b.imaginary)
TWO_POINTS(plus_turned, a.real - b.imaginary, a.imaginary + b.real)
TWO_POINTS(minus_turned, a.real + b.imaginary, a.imaginary - b.real)
TWO_POINTS(half_sum, (a.real + b.real) >> 1, (a.imaginary + b.imaginary) >> 1)
TWO_POINTS(half_difference, (a.real - b.real) >> 1, (a.imaginary - b.imaginary) >> 1)
TWO_POINTS(mixed, a.real, b.imaginary)

ALWAYS_INLINE micro_point unpacked(uint32_t word) { return point_of((int16_t)word, (int32_t)word >> 16); }
ALWAYS_INLINE uint32_t packed(micro_point z) { return word_of(z.real, z.imaginary); }
ALWAYS_INLINE micro_point conjugate(micro_point z) { return point_of(z.real, (int16_t)-z.imaginary); }

ALWAYS_INLINE uint32_t dot_product(micro_point a, micro_point b)
{
    return (uint32_t)(a.real * b.real) + (uint32_t)(a.imaginary * b.imaginary);
}

ALWAYS_INLINE micro_point divided(micro_point z, int32_t divisor)
{
    int32_t factor = 32767 / divisor;
#if defined(__GNUC__) && defined(__arm__)
    __asm__("" : "+r"(factor)); /* one multiply is quicker than the shift and subtraction that GCC would make of it */
#endif
    return point_of(rounded(z.real * factor), rounded(z.imaginary * factor));
}

ALWAYS_INLINE micro_point rotated(micro_point z, uint32_t word)
{
    const micro_point root = unpacked(word);
    return point_of(rounded(z.real * root.real - z.imaginary * root.imaginary),
                    rounded(z.real * root.imaginary + z.imaginary * root.real));
}

#endif

ALWAYS_INLINE micro_point wrapped(micro_point z) { return unpacked(packed(z)); }
ALWAYS_INLINE uint32_t energy(micro_point z) { return dot_product(z, z); }
