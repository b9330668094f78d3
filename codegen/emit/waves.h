// The bands that one thread takes through several steps. For each band by which a sweep lags, both
// ends move inward by `slope`. A first pass narrows each thread's share, so that it needs nothing of
// its neighbours'. A second widens from each border, and fills the gap that has opened there.
struct trapezoid {
    int64_t start, stop, slope, bands;
};

INLINE struct trapezoid trapezoid_of(int64_t part, int64_t parts, int64_t bands, int64_t slope) {
    return (struct trapezoid){part * bands / parts, (part + (slope >= 0)) * bands / parts, slope, bands};
}

// Where the front of a wave has to get to, for the sweep that lags most to end.
INLINE int64_t last_front(struct trapezoid t, int64_t lag) {
    return MIN(t.stop + (1 - t.slope) * lag, t.bands + lag);
}

INLINE int64_t band_at(struct trapezoid t, int64_t front, int64_t lag) {
    const int64_t low = MAX(t.start + t.slope * lag, 0), high = MIN(t.stop - t.slope * lag, t.bands);
    return MIN(MAX(front - lag, low), high);
}
