struct team {
    int thread, size;
};

// A kernel is cut into parts, and any number of threads can run them.
#define EACH_PART(parts) for (int64_t part = team.thread; part < (parts); part += team.size)
#ifndef KERNEL
#define KERNEL __attribute__((noinline, visibility("hidden"))) void
#endif
// For a long kernel, whose vectors, unrolling and shared values are settled. These passes would take
// a sixth of gcc's time to find nothing. -O1 is faster yet, but spills the sums of a tile of bytes.
#if __GNUC__ >= 12 && !defined(__clang__)
#define UNROLLED __attribute__((optimize("no-tree-vectorize,no-tree-loop-distribute-patterns", \
    "no-tree-pre,no-gcse,no-code-hoisting,no-tree-bit-ccp,no-tree-dse,no-dse,no-ipa-modref")))
#else
#define UNROLLED
#endif
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#define IS_ALIGNED(address, bytes) ((uintptr_t)(address) % (bytes) == 0)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUNDED_UP(bytes, alignment) (((bytes) + (alignment) - 1) & -(int64_t)(alignment))

INLINE int64_t larger(int64_t a, int64_t b) { return MAX(a, b); }
INLINE int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
INLINE int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }

INLINE int32_t load_word(const void *bytes) {
    int32_t word;
    __builtin_memcpy(&word, bytes, sizeof word);
    return word;
}

// As many as ZERO_BYTES of expressions.py, and a vector.
// They are never written. Were they const, they would take room in the file.
static _Alignas(64) char zero_bytes[(1 << 16) + 64] __attribute__((unused));
#define ZEROS ((const void *)zero_bytes)
