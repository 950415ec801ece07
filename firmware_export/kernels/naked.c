/* Functions that are all assembly. The compiler must add nothing to them, whatever its options. */
#if defined(__clang__) || __GNUC__ >= 11
#define UNGUARDED no_stack_protector
#else
#define UNGUARDED optimize("no-stack-protector")
#endif
#if !defined(__clang__) && __GNUC__ >= 7
#define UNCOUNTED no_instrument_function, no_profile_instrument_function
#else
#define UNCOUNTED no_instrument_function
#endif
#define ASSEMBLY static __attribute__((naked, noinline, UNGUARDED, UNCOUNTED))
#define IN_REGISTER __attribute__((unused))

/* Before version 8, GCC keeps values in the registers that it sees no use of in such a function. */
#if defined(__clang__) || !defined(__arm__)
#define CLOBBERS
#else
#define CLOBBERS __asm__ volatile("" : : : "r0", "r1", "r2", "r3", "r12", "cc", "memory")
#endif
