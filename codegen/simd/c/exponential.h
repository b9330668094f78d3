// Templates for exp, log and their relatives on vectors. templates.py explains the dialect.

// 2^n, for a whole n that is a normal exponent.
INLINE V power_of_two(V n) {
    return (V)((U)(n + (ROUNDER + EXPONENT_BIAS)) << FRACTION_BITS);
}

// x 2^n, for a whole n up to twice the exponent's range, by two factors that are both normal.
INLINE V scale(V x, V n) {
    U both = (U)(n + (ROUNDER + 2 * EXPONENT_BIAS)), first = both >> 1;
    return x * (V)(first << FRACTION_BITS) * (V)((both - first) << FRACTION_BITS);
}

// Far enough out that exp has overflowed or vanished, and near enough for `scale`.
INLINE V exp_clamp(V x) {
    return at_most(at_least(x, splat(-1.25 * EXPONENT_BIAS)), splat(1.25 * EXPONENT_BIAS));
}

// x = n ln 2 + r, where n is whole and |r| <= ln 2 / 2.
INLINE V exp_quotient(V x) {
    return fma(x, LOG2_E, ROUNDER) - ROUNDER;
}

INLINE V exp_remainder(V x, V n) {
    return fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x));
}

INLINE V exp_reduced(V r) {
    return fma(fma(exp_polynomial(r), r, 1.0), r, 1.0);
}

INLINE V expm1_reduced(V r) {
    return fma(expm1_polynomial(r), r * r, r);
}

INLINE V exp2_reduced(V r) {
    return fma(exp2_polynomial(r), r, 1.0);
}

// A result that vanishes is scaled from zero. To underflow takes x86 as long as many whole
// exponentials, and every masked score of a softmax would.
INLINE V exp_clamped(V x) {
    V n = exp_quotient(x);
    M vanishes = lt(x, splat(-(EXPONENT_BIAS + FRACTION_BITS + 1) * LN2));
    return scale(where(vanishes, splat(0.0), exp_reduced(exp_remainder(x, n))), n);
}

INLINE V exp(V x) {
    return exp_clamped(exp_clamp(x));
}

INLINE V exp2(V x) {
    x = exp_clamp(x);
    V n = x + ROUNDER - ROUNDER;
    return scale(exp2_reduced(x - n), n);
}

// 2^n (1 + q) - 1, computed at half its size because 2^n may overflow before the result does.
INLINE V expm1(V x) {
    V clamped = at_most(at_least(x, -40.0), splat((EXPONENT_BIAS + 1.25) * LN2));
    V n = exp_quotient(clamped), q = expm1_reduced(exp_remainder(clamped, n));
    V half = power_of_two(n - 1.0);
    return copysign(where(eq(n, 0.0), q, 2.0 * fma(half, q, half - 0.5)), x);
}

// tanh |x| = -t / (2 + t), where t = expm1(-2 |x|). Rounding ln 2 matters only where t is near -1.
INLINE V tanh(V x) {
    V a = at_most(abs(x), 20.0);
    V biased = fma(a, splat(-2.0 * LOG2_E), splat(ROUNDER + EXPONENT_BIAS));
    V n = biased - (ROUNDER + EXPONENT_BIAS), power = (V)((U)biased << FRACTION_BITS);
    V t = fma(power, expm1_reduced(fma(n, -LN2, -(a + a))), power - 1.0);
    return copysign(t / (t + 2.0), x);
}

// exp(a) / 2, which is finite a little further out than exp(a).
INLINE V half_exp(V a) {
    a = exp_clamp(a);
    V n = exp_quotient(a);
    return scale(exp_reduced(exp_remainder(a, n)), n - 1.0);
}

INLINE V cosh(V x) {
    V half = half_exp(abs(x));
    return half + 0.25 / half;
}

INLINE V sinh(V x) {
    V a = abs(x), square = a * a, half = half_exp(a);
    V small = fma(sinh_polynomial(square), a * square, a);
    return copysign(where(lt(a, 1.0), small, half - 0.25 / half), x);
}

INLINE V erf(V x) {
    V a = at_most(abs(x), ERF_LIMIT);
    V small = fma(erf_polynomial(a * a), a, a);
    V log2_erfc = erfc_polynomial(a - 1.0), n = log2_erfc + ROUNDER - ROUNDER;
    V large = fma(exp2_reduced(log2_erfc - n), -power_of_two(n), 1.0);
    return copysign(where(lt(a, 1.0), small, large), x);
}

// The bits of x, normalised if it is subnormal, and offset so that the exponent steps at 1.5.
INLINE U log_bits(V x) {
    return (U)where(lt(x, SMALLEST_NORMAL), x * WHOLE, x) + ((U)splat(1.0) - (U)splat(0.75));
}

// x = m 2^e, where 0.75 <= m < 1.5. If log x is not finite, e is log x.
INLINE V log_mantissa(V x) {
    return (V)((log_bits(x) << (BITS - FRACTION_BITS) >> (BITS - FRACTION_BITS)) + (U)splat(0.75));
}

INLINE V log_exponent(V x) {
    V biased = (V)(log_bits(x) >> FRACTION_BITS | (U)splat(WHOLE)) - (WHOLE + EXPONENT_BIAS);
    V e = where(lt(x, SMALLEST_NORMAL), biased - FRACTION_BITS, biased);
    V special = where(eq(x, 0.0), -INFINITY, where(lt(x, 0.0), NAN, x));
    return where(lt(0.0, x) & lt(x, INFINITY), e, special);
}

// log m = 2 atanh s, where f = m - 1 and s = f / (m + 1). Its first term is 2 s = f - s f, which
// keeps the division's error out of the leading digits.
INLINE V log_reduced(V m) {
    V f = m - 1.0, s = f / (m + 1.0), square = s * s;
    return fma(s, fma(log_polynomial(square), square, -f), f);
}

INLINE V log(V x) {
    V e = log_exponent(x);
    return fma(e, LN2_HIGH, fma(e, LN2_LOW, log_reduced(log_mantissa(x))));
}

INLINE V log2(V x) {
    return fma(log_reduced(log_mantissa(x)), LOG2_E, log_exponent(x));
}

INLINE V log10(V x) {
    V e = log_exponent(x);
    return fma(e, LOG10_2_HIGH, fma(log_reduced(log_mantissa(x)), LOG10_E, e * LOG10_2_LOW));
}

// log(1 + x) is the log of the rounded sum, and a first-order term for what the rounding lost.
INLINE V log1p(V x) {
    V sum = x + 1.0, lost = (x - (sum - 1.0)) / sum;
    V result = log(sum) + where(eq(lost, lost), lost, 0.0);
    return where(eq(x, 0.0), x, result);
}

// From WHOLE up, asinh and acosh are log 2x; further up the square would overflow.
INLINE V asinh(V x) {
    V a = abs(x), square = a * a;
    M huge = lt(WHOLE, a);
    V less_one = where(huge, a, a + square / (1.0 + sqrt(1.0 + square)));
    return copysign(log1p(less_one) + where(huge, LN2, 0.0), x);
}

INLINE V acosh(V x) {
    V t = where(lt(x, 1.0), NAN, x - 1.0);
    M huge = lt(WHOLE, x);
    return log1p(where(huge, t, t + sqrt(fma(t, t, t + t)))) + where(huge, LN2, 0.0);
}

INLINE V atanh(V x) {
    V a = abs(x);
    return copysign(0.5 * log1p((a + a) / (1.0 - a)), x);
}

// log a as the result plus `*low`, to about ten bits more than one float holds.
INLINE V precise_log(V a, V *low) {
    V e = log_exponent(a), m = log_mantissa(a);
    V f = m - 1.0, sum = m + 1.0, inverse = 1.0 / sum, s = f * inverse;
    V s_low = fma(-s, m - (sum - 1.0), fma(-s, sum, f)) * inverse;
    V square = s * s, cube = s * square;
    V cube_low = fma(s, fma(s, s, -square), fma(s, square, -cube));
    V term = cube * TWO_THIRDS_HIGH;
    V tail = fma(cube_low, TWO_THIRDS_HIGH, fma(cube, TWO_THIRDS_HIGH, -term));
    tail = fma(s_low + s_low, fma(square, square + 1.0, 1.0), fma(e, LN2_LOW, tail));
    tail = fma(cube, fma(pow_polynomial(square), square, TWO_THIRDS_LOW), tail);
    // Add the three leading terms, smallest first, and keep what each addition loses.
    V series = (s + s) + term, octaves = e * LN2_HIGH, leading = octaves + series;
    tail += ((s + s) - series + term) + (octaves - leading + series);
    V high = leading + tail;
    *low = leading - high + tail;
    return where(lt(abs(e), INFINITY), high, e);
}

// exp(high + low). Its error before the last rounding is under half an ulp, so that a power which
// a float can hold comes out exactly.
INLINE V precise_exp(V high, V low) {
    V clamped = exp_clamp(high), n = exp_quotient(clamped);
    V head = fma(n, -LN2_HIGH, clamped);
    V tail = fma(n, -LN2_LOW, where(eq(high, clamped), low, 0.0));
    V r = head + tail, r_low = head - r + tail;
    V q = r + fma(expm1_polynomial(r), r * r, fma(r_low, r, r_low));
    return scale(q + 1.0, n);
}

INLINE V pow(V x, V y) {
    V a = abs(x), log_low, log_high = precise_log(a, &log_low);
    V product = y * log_high;
    V power = precise_exp(product, fma(y, log_low, fma(y, log_high, -product)));
    power = where(eq(y, 0.0) | eq(x, 1.0) | (eq(a, 1.0) & eq(y, y)), 1.0, power);
    M odd = eq(abs(y - 2.0 * trunc(0.5 * y)), 1.0);
    M imaginary = lt(x, 0.0) & lt(-INFINITY, x) & ne(trunc(y), y);
    return where(imaginary, NAN, where(odd, flip(power, x), power));
}
