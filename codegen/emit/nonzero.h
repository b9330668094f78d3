// The positions of the first `count` true elements of a mask, and then zeros.
static __attribute__((unused)) void find_true(const uint8_t *mask, int64_t n, int64_t *positions,
                                              int64_t count) {
    int64_t i = 0, found = 0;
    // Empty runs are skipped. In the others every position is written, and only some are kept.
    for (; i + 32 <= n && found < count; i += 32) {
        uint64_t words[4];
        __builtin_memcpy(words, mask + i, sizeof words);
        if (!(words[0] | words[1] | words[2] | words[3])) continue;
        for (int64_t j = i; j < i + 32 && found < count; j++) positions[found] = j, found += !!mask[j];
    }
    for (; i < n && found < count; i++) positions[found] = i, found += !!mask[i];
    while (found < count) positions[found++] = 0;
}
