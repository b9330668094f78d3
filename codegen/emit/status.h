#ifdef _OPENMP
#include <omp.h>
#define IS_CALLER (omp_get_thread_num() == 0)
#else
#define IS_CALLER 1
#endif

// How a call ended: 0, or one more than the number of the check that failed, or INTERRUPTED.
// The caller zeroes it, and may give a function that says whether to give up.
struct status {
    _Atomic int64_t code;
    union {
        int64_t integer;
        double real;
    } values[6];
    int (*is_interrupted)(void);
    int64_t due;
};
enum { INTERRUPTED = -1 };

// Asks the caller, at most twenty times a second, and only once the call has lasted that long.
__attribute__((cold, noinline, unused)) static int gives_up(struct status *status) {
    if (!status->is_interrupted || !IS_CALLER) return status->code != 0;
    const int64_t now = nanoseconds();
    if (now < status->due) return 0;
    if (status->due && status->is_interrupted()) status->code = INTERRUPTED;
    status->due = now + 50000000;
    return status->code != 0;
}
