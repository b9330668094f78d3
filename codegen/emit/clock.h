#include <time.h>

// Apple's CLOCK_MONOTONIC counts whole microseconds.
#ifdef __APPLE__
#define CLOCK CLOCK_MONOTONIC_RAW
#else
#define CLOCK CLOCK_MONOTONIC
#endif

static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
