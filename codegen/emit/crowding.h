// OpenMP spins where a region begins and ends. On a crowded machine that may last a whole time
// slice, in the way of the very thread that it waits for. Half of a team would take twice as long
// over the work, so where waiting has cost more than that, calls go on with half for a while.
struct attendance {
    int threads;
    int64_t called;
    _Atomic int64_t gathered, finished;  // when the last thread was
};

#ifdef _OPENMP
// In nanoseconds. No one accident, which counts for MAX_LOSS at most, is beyond GRACE. A retreat
// lasts BACKOFF times the rest of the debt, so trying the whole team again costs ever less.
enum { MAX_LOSS = 4000000, GRACE = 6000000, MAX_DEBT = 24000000, BACKOFF = 16 };

static struct {
    _Atomic int64_t debt, until;
    atomic_int threads;
} retreat;

static inline struct attendance call_team(int threads) {
    const int64_t now = nanoseconds();
    const int fewer = retreat.threads;
    if (now < retreat.until && fewer < threads) threads = fewer;
    return (struct attendance){.threads = threads, .called = now};
}

static inline void review(const struct attendance *team) {
    const int64_t now = nanoseconds(), worked = team->finished - team->gathered;
    const int64_t waited = now - team->called - worked, loss = MIN(waited - worked, MAX_LOSS);
    // That a smaller team does well says nothing of the whole one.
    if (team->threads == 1 || (loss <= 0 && team->called < retreat.until)) return;
    const int64_t sum = retreat.debt + loss, debt = MIN(MAX(sum, 0), MAX_DEBT);
    retreat.debt = debt;
    if (loss > 0 && debt > GRACE) {
        retreat.threads = team->threads / 2;
        retreat.until = now + BACKOFF * (debt - GRACE);
    }
}
#else
#define call_team(threads) {1}
#define review(team) (void)(team)
#endif
