// Templates for vectors of floats that AVX-512 does better. templates.py explains the dialect.

// vmax gives its first operand if either is a NaN, and the mask leaves a NaN in `b` where it is.
INLINE V max(V a, V b) {
    __asm__("vmax" LANE_SUFFIX " %1, %0, %0%{%2%}" : "+v"(b) : "v"(a), "Yk"(eq(b, b)));
    return b;
}

INLINE V min(V a, V b) {
    __asm__("vmin" LANE_SUFFIX " %1, %0, %0%{%2%}" : "+v"(b) : "v"(a), "Yk"(eq(b, b)));
    return b;
}
