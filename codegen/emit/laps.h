// A row of stamps for kernels in loops or branches: the start, each kernel's total time, the end of
// the last lap, and how often each kernel ran.
static void start_laps(int64_t *row, int kernels) {
    for (int i = 0; i < 2 * kernels + 2; i++) row[i] = 0;
    row[0] = row[kernels + 1] = nanoseconds();
}

static void lap(int64_t *row, int kernels, int kernel, int runs) {
    const int64_t now = nanoseconds();
    row[1 + kernel] += now - row[kernels + 1];
    row[kernels + 1] = now;
    row[kernels + 2 + kernel] += runs;
}

// Makes the totals the times at which each kernel would end, had it run all at once.
static void end_laps(int64_t *row, int kernels) {
    for (int i = 1; i <= kernels; i++) row[i] += row[i - 1];
}
