// Templates for vectors of floats that AVX2 does better. templates.py explains the dialect.

// The entry of `table` that the low three bits of `index` pick. With only 16 registers, the table
// may stay in memory.
INLINE V lookup_f32(W table, U index) {
    V entry;
    __asm__("vpermps %1, %t2, %t0" : "=x"(entry) : "xm"(table), "x"(index));
    return entry;
}

// Eight short polynomials, whose coefficients are looked up.
INLINE V erf_f32(V x) {
    V a = at_most(abs(x), ERF_LIMIT), piece = fma(a, ERF_EIGHTHS_PER_UNIT, ROUNDER);
    return copysign(erf_eighth((U)piece, fma(a, ERF_EIGHTHS_PER_UNIT, ROUNDER - piece)), x);
}
