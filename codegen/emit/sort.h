// An unsigned number that orders as the key does, with NaN last and the two zeros equal.
INLINE $bits ${name}_rank($key key) {
    const $bits sign = ($bits)1 << (8 * sizeof key - 1);
    if (($key)0.5 == 0) return ($key)-1 < 0 ? ($bits)key ^ sign : ($bits)key;
    $bits bits;
    key += 0;
    __builtin_memcpy(&bits, &key, sizeof key);
    return key != key ? ($bits)-1 : bits & sign ? ~bits : bits | sign;
}

// A stable sort of n keys and, if given, their positions. Each array has room for n more.
static __attribute__((unused)) void $name($key *keys, int64_t *positions, int64_t n) {
    // Insertion, while that takes fewer steps than a radix pass has buckets.
    if (n <= 16 * (int64_t)sizeof *keys) {
        for (int64_t i = 1, j; i < n; i++) {
            const $key key = keys[i];
            for (j = i; j > 0 && ${name}_rank(keys[j - 1]) > ${name}_rank(key); j--) {
                keys[j] = keys[j - 1];
                if (positions) positions[j] = positions[j - 1];
            }
            keys[j] = key;
            if (positions) positions[j] = i;
        }
        return;
    }
    // A byte at a time, from the lowest, back and forth between the halves.
    int64_t counts[sizeof *keys][256] = {{0}}, from = 0;
    for (int64_t i = 0; i < n; i++)
        for (unsigned byte = 0; byte < sizeof *keys; byte++)
            counts[byte][${name}_rank(keys[i]) >> 8 * byte & 255]++;
    for (unsigned byte = 0; byte < sizeof *keys; byte++) {
        int64_t *next = counts[byte];
        if (next[${name}_rank(keys[from]) >> 8 * byte & 255] == n) continue;
        for (int64_t bucket = 0, start = n - from; bucket < 256; bucket++) {
            const int64_t count = next[bucket];
            next[bucket] = start, start += count;
        }
        for (int64_t i = from; i < from + n; i++) {
            const int64_t to = next[${name}_rank(keys[i]) >> 8 * byte & 255]++;
            keys[to] = keys[i];
            if (positions) positions[to] = positions[i];
        }
        from = n - from;
    }
    if (from) __builtin_memcpy(keys, keys + n, n * sizeof *keys);
    if (from && positions) __builtin_memcpy(positions, positions + n, n * sizeof *positions);
}
