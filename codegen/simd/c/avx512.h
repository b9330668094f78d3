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

// vscalef takes any exponent, even an infinite one with a NaN. Far to the right the remainder is
// garbage, but a polynomial of even degree stays positive, so it needs no clamp.
INLINE V exp_f32(V x) {
    return exp_clamped(x);
}

// Immediate 15 asks for 0.75 <= m < 1.5, and for a NaN if x is negative.
INLINE V log_mantissa(V x) {
    V m;
    __asm__("vgetmant" LANE_SUFFIX " $15, %1, %0" : "=v"(m) : "v"(x));
    return m;
}

INLINE V log_exponent(V x) {
    return exponent(x) - exponent(log_mantissa(x));
}

// The entry of `table` that the low four bits of `index` pick. It runs on whole registers.
INLINE V lookup_f32(W table, U index) {
    V entry;
    __asm__("vpermps %1, %g2, %g0" : "=" WIDENED(entry) : "v"(table), WIDENED(index));
    return entry;
}

// Sixteen short polynomials, whose coefficients are looked up in registers.
INLINE V erf_f32(V x) {
    V a = at_most(abs(x), ERF_LIMIT), piece = fma(a, ERF_PIECES_PER_UNIT, ROUNDER);
    return copysign(erf_piece((U)piece, fma(a, ERF_PIECES_PER_UNIT, ROUNDER - piece)), x);
}
