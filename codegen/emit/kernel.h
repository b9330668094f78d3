struct team {
    int thread, size;
};

// A kernel is cut into parts at compile time, and any number of threads can run them.
#define EACH_PART(parts) for (int64_t part = team.thread; part < (parts); part += team.size)
#ifndef KERNEL
#define KERNEL __attribute__((noinline, visibility("hidden"))) void
#endif
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#define IS_ALIGNED(address, bytes) ((uintptr_t)(address) % (bytes) == 0)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

INLINE int32_t load_word(const void *bytes) {
    int32_t word;
    __builtin_memcpy(&word, bytes, sizeof word);
    return word;
}

static const _Alignas(64) char zero_vector[64] __attribute__((unused));
#define ZEROS ((const void *)zero_vector)
