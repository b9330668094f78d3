// Templates for vectors of floats on a target with no fused multiply-add, which the vector forms of
// these rely on. templates.py explains the dialect.

INLINE V fmod(V a, V b) {
    return libm_fmod(a, b);
}

INLINE V pow(V x, V y) {
    return libm_pow(x, y);
}

INLINE V sin(V x) {
    return libm_sin(x);
}

INLINE V cos(V x) {
    return libm_cos(x);
}

INLINE V tan(V x) {
    return libm_tan(x);
}
