// ---- extreme
// The position of the first greatest (or least) of n elements, or of the first NaN.
// Only the block that holds it is read twice, while later lines arrive.
// A last vector overlaps the one before.
static int64_t $name(const $T *x, int64_t n) {
    const int64_t block = 64 * $W, last = n - $W;
    $T best = x[0];
    int64_t winner = 0;
    if (last < 0) {
        for (int64_t i = 1; i < n && $is_number; i++) {
            const int wins = !(best $holds x[i]);
            winner = wins ? i : winner, best = wins ? x[i] : best;
        }
        return winner;
    }
    for (int64_t start = 0; start < n && $is_number; start += block) {
        const int64_t stop = MIN(start + block, n);
        $V a = $load(x + stop - $W), b = a, c = a, d = a;
        int64_t i = start;
        for (; i + 4 * $W <= stop; i += 4 * $W) {
#pragma GCC unroll 4
            for (int line = 0; line < 4 * (int)sizeof a; line += 64)
                __builtin_prefetch((const char *)(x + i) + 2048 + line);
            a = $better(a, $load(x + i)), b = $better(b, $load(x + i + $W));
            c = $better(c, $load(x + i + 2 * $W)), d = $better(d, $load(x + i + 3 * $W));
        }
        for (; i + $W < stop; i += $W) a = $better(a, $load(x + i));
        const $T found = $reduce($better($better(a, b), $better(c, d)));
        if (!(best $holds found)) best = found, winner = start;
    }
    for (const $V wanted = $splat(best);; winner += $W) {
        const $V some = $load(x + MIN(winner, last));
        const $M found = $is_number ? $eq(some, wanted) : $ne(some, some);
        if ($any(found)) return MIN(winner, last) + $first(found);
    }
}
