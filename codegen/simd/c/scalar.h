// Templates for one float, where going through a vector would be wasteful.

INLINE T at_least(T x, T bound) {
    return bound > x ? bound : x;
}

INLINE T at_most(T x, T bound) {
    return bound < x ? bound : x;
}

INLINE T max(T a, T b) {
    return b != b ? b : at_least(a, b);
}

INLINE T min(T a, T b) {
    return b != b ? b : at_most(a, b);
}

INLINE T fit_int32(T x) {
    return abs(x) < 0x1p31 ? x : -0x1p31;
}

INLINE T fit_int64(T x) {
    return abs(x) < 0x1p63 ? x : -0x1p63;
}
