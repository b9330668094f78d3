// Templates for angles and lengths on vectors. templates.py explains the dialect.
//
// A rare argument goes to the C library, and only its own lane takes that result: a lane's bits
// never depend on its neighbours.

// a = n pi/2 + r, where |r| <= pi/4. This is ROUNDER + n, so its low bits are the quadrant.
INLINE V quadrant(V a) {
    return fma(a, TWO_OVER_PI, ROUNDER);
}

INLINE V angle_remainder(V a) {
    V n = quadrant(a) - ROUNDER;
    return fma(n, -HALF_PI_LOW, fma(n, -HALF_PI_MIDDLE, fma(n, -HALF_PI_HIGH, a)));
}

// Where three floats hold too little of pi.
INLINE M is_huge_angle(V a) {
    return lt(splat(WHOLE / 128), a);
}

INLINE V sin_reduced(V r) {
    V square = r * r;
    return fma(sin_polynomial(square), r * square, r);
}

INLINE V cos_reduced(V r) {
    V square = r * r;
    return fma(cos_polynomial(square), square, 1.0);
}

// sin(n pi/2 + r).
INLINE V sin_turned(U n, V r) {
    V value = where(U_eq(n & 1, 0), sin_reduced(r), cos_reduced(r));
    return flip(value, (V)(n << (BITS - 2)));
}

INLINE V sin(V x) {
    V a = abs(x), result = flip(sin_turned((U)quadrant(a), angle_remainder(a)), x);
    M huge = is_huge_angle(a);
    return __builtin_expect(any(huge), 0) ? where(huge, libm_sin(x), result) : result;
}

INLINE V cos(V x) {
    V a = abs(x), result = sin_turned((U)quadrant(a) + 1, angle_remainder(a));
    M huge = is_huge_angle(a);
    return __builtin_expect(any(huge), 0) ? where(huge, libm_cos(x), result) : result;
}

INLINE V tan(V x) {
    V a = abs(x), r = angle_remainder(a), sine = sin_reduced(r), cosine = cos_reduced(r);
    M even = U_eq((U)quadrant(a) & 1, 0), huge = is_huge_angle(a);
    V result = flip(where(even, sine, -cosine) / where(even, cosine, sine), x);
    return __builtin_expect(any(huge), 0) ? where(huge, libm_tan(x), result) : result;
}

// The angle is k pi/4 + atan t, where |t| <= 1/2. It is found in the first octant, with a single
// division, and then reflected about the diagonal and the two axes.
INLINE V atan2(V y, V x) {
    V rise = abs(y), run = abs(x);
    M steep = lt(run, rise);
    V small = where(steep, run, rise), large = where(steep, rise, run);
    M diagonal = lt(large, small + small);
    V divisor = where(diagonal, small + large, where(eq(large, 0.0), 1.0, large));
    V t = where(diagonal, small - large, small) / divisor, square = t * t;
    V angle = fma(atan_polynomial(square), t * square, t);
    V k = where(diagonal, 1.0, where(steep, 2.0, 0.0));
    k = flip(k - 2.0, x) + 2.0;
    angle = flip(where(steep, -angle, angle), x);
    V result = copysign(fma(k, QUARTER_PI_HIGH, fma(k, QUARTER_PI_LOW, angle)), y);
    M huge = lt(LARGE, large);
    return __builtin_expect(any(huge), 0) ? where(huge, libm_atan2(y, x), result) : result;
}

INLINE V atan(V x) {
    return atan2(x, 1.0);
}

INLINE V asin(V x) {
    return atan2(x, sqrt((1.0 - x) * (1.0 + x)));
}

INLINE V acos(V x) {
    return atan2(sqrt((1.0 - x) * (1.0 + x)), x);
}

// Scaled by a power of two near the longer side, so that no square overflows or vanishes.
INLINE V hypot(V x, V y) {
    V a = abs(x), b = abs(y);
    M swap = lt(a, b);
    V small = where(swap, a, b), large = where(swap, b, a);
    U unit = (U)at_most(at_least(large, SMALLEST_NORMAL), LARGE) & (U)splat(INFINITY);
    V inverse = (V)(((U)splat(1.0) << 1) - unit);
    small *= inverse;
    large *= inverse;
    V length = sqrt(fma(large, large, small * small)) * (V)unit;
    return where(eq(a, INFINITY) | eq(b, INFINITY), INFINITY, length);
}
