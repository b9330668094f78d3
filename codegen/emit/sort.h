// Sorting in vectors. rows.py fills in the names, and takes only the sections that it needs.

// ---- common
// The places of a row that must hold what a whole sort puts there: `count` starts, each with its stop.
struct wanted {
    int64_t count;
    const int64_t *edges;
};

INLINE int is_wanted(struct wanted wanted, int64_t start, int64_t stop) {
    for (int64_t i = 0; i < wanted.count; i++)
        if (wanted.edges[2 * i] < stop && start < wanted.edges[2 * i + 1]) return 1;
    return 0;
}

// A number below n, from a generator that gives every call the same sequence.
INLINE int64_t drawn(uint64_t *state, int64_t n) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)((*state >> 32) * (uint64_t)n >> 32);
}

// ---- short
INLINE void ${f}_rows(const $T *from, $T *to, $T *spare, int64_t start, int64_t stop,
        struct wanted wanted, int64_t ties) {
    ${f}_few(from + start, to + start, stop - start);
}

// ---- long
// Adds vectors to the front of the `gap` at `to` and to its back. Each store is of a whole vector,
// and spills into what is left of the gap. The loads come first, or they wait for its address.
INLINE $T *${f}_deal(const $T *from, $T *to, int64_t gap, int count, $V bound, int or_equal) {
    $V x[8];
#pragma GCC unroll 8
    for (int j = 0; j < count; j++) x[j] = $load(from + j * $W);
#pragma GCC unroll 8
    for (int j = 0; j < count; j++) {
        const unsigned bits = $bits(or_equal ? $le(x[j], bound) : $lt(x[j], bound));
        x[j] = $parted(x[j], bits);
        $store(to, x[j]);
        $store(to + gap - (j + 1) * $W, x[j]);
        to += __builtin_popcount(bits);
    }
    return to;
}

// Copies the elements below `pivot`, or up to it, to the front and the others to the back.
INLINE int64_t ${f}_split(const $T *from, $T *to, int64_t n, $T pivot, int or_equal) {
    const $V bound = $splat(pivot), x = $load(from);
    int64_t i = n % $W;
    const unsigned odd = (1u << i) - 1, bits = $bits(or_equal ? $le(x, bound) : $lt(x, bound)) & odd;
    $store(to, $parted(x, bits));
    $store(to + n - $W, $parted(x, bits | (((1u << $W) - 1) & ~odd)));
    $T *front = to + __builtin_popcount(bits);
    for (; !or_equal && i + 8 * $W <= n; i += 8 * $W) front = ${f}_deal(from + i, front, n - i, 8, bound, 0);
    for (; i + 2 * $W <= n; i += 2 * $W) front = ${f}_deal(from + i, front, n - i, 2, bound, or_equal);
    if (i < n) front = ${f}_deal(from + i, front, n - i, 1, bound, or_equal);
    return front - to;
}

INLINE $T ${f}_middle(const $T *x, int64_t step) {
    const $T low = MIN(x[0], x[step]), high = MAX(x[0], x[step]), third = MIN(high, x[2 * step]);
    return MAX(low, third);
}

// An element near the median; or, if all that is wanted lies to one side of that, just beyond it.
INLINE $T ${f}_pivot(const $T *x, int64_t start, int64_t stop, struct wanted wanted, uint64_t *seed) {
    const int64_t n = stop - start, is_whole = wanted.edges[0] <= start && stop <= wanted.edges[1];
    if (n < (is_whole ? $SAMPLED : $SAMPLED / 4)) {
        const int64_t step = n / 9;
        x += start + drawn(seed, step);
        const $T middles[] = {
            ${f}_middle(x, 3 * step), ${f}_middle(x + step, 3 * step), ${f}_middle(x + 2 * step, 3 * step)};
        return ${f}_middle(middles, 1);
    }
    $T sample[$SAMPLE];
    const int64_t step = n / $SAMPLE, margin = $SAMPLE / 16;
    for (int64_t i = 0; i < $SAMPLE; i++) sample[i] = x[start + i * step + drawn(seed, step)];
    ${f}_few(sample, sample, $SAMPLE);
    int64_t first = stop, last = start;
    for (const int64_t *edge = wanted.edges; edge < wanted.edges + 2 * wanted.count; edge += 2)
        if (edge[0] < stop && start < edge[1]) first = MIN(first, edge[0]), last = MAX(last, edge[1]);
    const int64_t low = (first - start) / step - margin, high = (last - start) / step + margin;
    return sample[MIN(MAX($SAMPLE / 2, MIN(low, $SAMPLE - margin)), high)];
}

// Quicksort of a range, back and forth between `to` and `spare`. `from` may be either, or neither.
// Integers that differ only in the bits of `ties` end up together, in any order.
static void ${f}_quick(const $T *from, $T *to, $T *spare, int64_t start, int64_t stop,
        struct wanted wanted, int64_t ties, uint64_t seed) {
    while (is_wanted(wanted, start, stop)) {
        const int64_t n = stop - start;
        if (n <= $FEW) {
            ${f}_few(from + start, to + start, n);
            return;
        }
        const $T pivot = ${f}_pivot(from, start, stop, wanted, &seed);
        $T *other = from == to ? spare : to;
        int64_t middle = start + ${f}_split(from + start, other + start, n, $least_tied, 0);
        if (middle == start) {  // then the pivot is the least, and its equals are done
            start += ${f}_split(from + start, other + start, n, $greatest_tied, 1);
            if (other != to) __builtin_memcpy(to + middle, other + middle, (start - middle) * sizeof *to);
        } else if (middle - start < stop - middle) {  // the shorter side bounds the recursion
            ${f}_quick(other, to, spare, start, middle, wanted, ties, seed);
            start = middle;
        } else {
            ${f}_quick(other, to, spare, middle, stop, wanted, ties, seed);
            stop = middle;
        }
        from = other;
    }
    if (from != to) __builtin_memcpy(to + start, from + start, (stop - start) * sizeof *to);
}

INLINE void ${f}_rows(const $T *from, $T *to, $T *spare, int64_t start, int64_t stop,
        struct wanted wanted, int64_t ties) {
    if (stop - start <= $FEW) {
        ${f}_few(from + start, to + start, stop - start);
        return;
    }
    int64_t i = start;  // a row that is in order already is only copied
    while (i + $W < stop && !$bits($lt($load(from + i + 1), $load(from + i)))) i += $W;
    while (i + 1 < stop && from[i] <= from[i + 1]) i++;
    if (i + 1 == stop) wanted.count = 0;
    ${f}_quick(from, to, spare, start, stop, wanted, ties, 1);
}

// ---- integers
static void $name(const $T *from, $T *to, $T *spare, int64_t n, struct wanted wanted) {
    ${f}_rows(from, to, spare, 0, n, wanted, 0);
}

// ---- counted
// `spare` has room for a count of each value. A run is written in whole vectors, and the next run
// covers what it spills.
static void $name(const $T *from, $T *to, $T *spare, int64_t n, struct wanted wanted) {
    int64_t *counts = __builtin_memset(spare, 0, ($GREATEST - ($LEAST) + 1) * sizeof *counts);
    for (int64_t i = 0; i < n; i++) counts[from[i] - ($LEAST)]++;
    for (int64_t value = $LEAST, start = 0; start < n; value++) {
        const int64_t stop = start + *counts++;
        int64_t i = start;
        for (; i < stop && i + $W <= n; i += $W) $store(to + i, $splat(value));
        for (; i < stop; i++) to[i] = value;
        start = stop;
    }
}

// ---- floats
// Gives the elements of `to` that equal `mark` the bits of their originals in `from`, in order.
// Where infinities stand in for NaNs, those are the last of them.
static __attribute__((noinline)) void ${f}_restore(const $T *from, $T *to, $T *kept, int64_t n, $T mark) {
    const $V marks = $splat(mark);
    int64_t count = 0;
    for (int64_t start = 0; start < n; start += $W) {
        const $V x = $load_if(from + start, $lanes(0, n - start));
        unsigned bits = $bits($lanes(0, n - start) & (mark == 0 ? $eq(x, marks) : $ne(x, x)));
        for (; bits; bits &= bits - 1) kept[count++] = from[start + __builtin_ctz(bits)];
    }
    for (int64_t start = (n - 1) / $W * $W; count; start -= $W) {
        const $V x = $load_if(to + start, $lanes(0, n - start));
        unsigned bits = $bits($lanes(0, n - start) & $eq(x, marks));
        for (int lane; bits && count; bits ^= 1u << lane)
            lane = 31 - __builtin_clz(bits), to[start + lane] = kept[--count];
    }
}

static void $name(const $T *from, $T *to, $T *spare, int64_t n, struct wanted wanted) {
    const $I minus_zero = ($I)$splat(-0.0);
    $V x = $load_if(from + n / $W * $W, $lanes(0, n % $W));
    $M nans = $ne(x, x), zeros = $same(($I)x, minus_zero);
    for (int64_t i = 0; i + $W <= n; i += $W)
        x = $load(from + i), nans |= $ne(x, x), zeros |= $same(($I)x, minus_zero);
    const $T *numbers = from;
    if ($bits(nans)) {
        for (int64_t i = 0; i < n; i += $W) {
            x = $load_if(from + i, $lanes(0, n - i));
            $store_if(to + i, $where($ne(x, x), $splat(__builtin_inf()), x), $lanes(0, n - i));
        }
        numbers = to;
    }
    ${f}_rows(numbers, to, spare, 0, n, wanted, 0);
    if ($bits(nans)) ${f}_restore(from, to, spare, n, __builtin_inf());
    if ($bits(zeros)) ${f}_restore(from, to, spare, n, 0);
}

// ---- positions
// A word holds the next bits of a key's rank, after the `used` ones, and then the key's position.
// This sorts a range of words, and again each run of them that those bits do not tell apart.
static void ${name}_words(const $key_T *keys, int64_t *words, int64_t *spare, int64_t start, int64_t stop,
        struct wanted wanted, int used, int position_bits) {
    const int64_t position = ((int64_t)1 << position_bits) - 1;
    used += 64 - position_bits;
    const int is_last = used >= 8 * (int)sizeof *keys;
    ${f}_rows(words, words, spare, start, stop, wanted, is_last ? 0 : position);
    for (int64_t i = start, end; i < stop && !is_last; i = end) {
        end = i + $W;
        if (end < stop && !$bits($eq(($load(words + i) ^ $load(words + i + 1)) & ~position, $splat(0))))
            continue;
        for (end = i + 1; end < stop && !((words[i] ^ words[end]) & ~position);) end++;
        if (end - i == 1 || !is_wanted(wanted, i, end)) continue;
        int is_in_order = 1;
        for (int64_t j = i; j < end; j++) {
            const int64_t at = words[j] & position;
            const uint64_t rest = (uint64_t)$ranks($key_splat(keys[at]))[0] << used;
            words[j] = (((int64_t)rest ^ INT64_MIN) & ~position) | at;
            is_in_order &= j == i || words[j - 1] < words[j];
        }
        if (!is_in_order || used + 64 - position_bits < 8 * (int)sizeof *keys)
            ${name}_words(keys, words, spare, i, end, wanted, used, position_bits);
    }
}

// Stable, since no two words are equal. `sorted` may be null.
static void $name(const $key_T *keys, $key_T *sorted, int64_t *words, int64_t *spare, int64_t n,
        struct wanted wanted) {
    const int position_bits = 64 - __builtin_clzll(n | 1);
    const int64_t position = ((int64_t)1 << position_bits) - 1, whole = n / $W * $W;
    const $M rest = $lanes(0, n - whole);
    for (int64_t i = 0; i < whole; i += $W)
        $store(words + i, ($ranks($key_load(keys + i)) & ~position) | ($iota + i));
    const $V last = $ranks($key_load_if(keys + whole, $key_lanes(0, n - whole)));
    $store_if(words + whole, (last & ~position) | ($iota + whole), rest);
    ${name}_words(keys, words, spare, 0, n, wanted, 0, position_bits);
    for (int64_t i = 0; i < whole; i += $W) $store(words + i, $load(words + i) & position);
    $store_if(words + whole, $load_if(words + whole, rest) & position, rest);
    for (int64_t i = 0; sorted && i < n; i++) sorted[i] = keys[words[i]];
}
