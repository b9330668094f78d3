// NaN comes last.
INLINE int ${name}_precedes($key a, $key b) {
    return (a < b) | ((b != b) & (a == a));
}

// A stable merge sort of n keys and their positions. Each array has room for n more.
static __attribute__((unused)) void $name($key *keys, int64_t *positions, int64_t n) {
    int64_t from = 0, to = n;
    for (int64_t run = 1; run < n; run *= 2, from = n - from, to = n - to) {
        for (int64_t start = 0; start < n; start += 2 * run) {
            const int64_t middle = from + MIN(start + run, n), end = from + MIN(start + 2 * run, n);
            int64_t left = from + start, right = middle, next = to + start;
            while (left < middle && right < end) {
                const int is_right = ${name}_precedes(keys[right], keys[left]);
                const int64_t taken = is_right ? right : left;
                keys[next] = keys[taken], positions[next++] = positions[taken];
                right += is_right, left += !is_right;
            }
            const int64_t last = left < middle ? middle : end;
            for (int64_t taken = left < middle ? left : right; taken < last; taken++)
                keys[next] = keys[taken], positions[next++] = positions[taken];
        }
    }
    for (int64_t i = 0; from && i < n; i++)
        keys[i] = keys[n + i], positions[i] = positions[n + i];
}
