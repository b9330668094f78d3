// A row of stamps for kernels in loops: the start, each kernel's total time, and the last lap's end.
static void start_laps(int64_t *row, int kernels) {
    for (int i = 1; i <= kernels; i++) row[i] = 0;
    row[0] = row[kernels + 1] = nanoseconds();
}

static void lap(int64_t *row, int kernels, int kernel) {
    const int64_t now = nanoseconds();
    row[1 + kernel] += now - row[kernels + 1];
    row[kernels + 1] = now;
}

// Makes the totals the times at which each kernel would end, had it run all at once.
static void end_laps(int64_t *row, int kernels) {
    for (int i = 1; i <= kernels; i++) row[i] += row[i - 1];
}
