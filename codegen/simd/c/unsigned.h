// Templates for unsigned integers, scalar or vector. templates.py explains the dialect.

INLINE V abs(V x) {
    return x;
}

INLINE V sign(V x) {
    return min(x, 1);
}

INLINE V shr(V a, V count) {
    return where(lt(count, BITS), a >> (count & LAST_BIT), 0);
}

INLINE V trunc_div(V a, V b) {
    return where(eq(b, 0), 0, a / max(b, 1));
}

INLINE V fmod(V a, V b) {
    return a % max(b, 1);
}

INLINE V floor_div(V a, V b) {
    return trunc_div(a, b);
}

INLINE V mod(V a, V b) {
    return fmod(a, b);
}

INLINE V pow(V base, V exponent) {
    return unsigned_pow(base, exponent);
}
