#if defined(__ARM_FEATURE_MVE) && defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-tree-vectorize") /* GCC 12 builds wrong lane masks for Helium */
#endif
