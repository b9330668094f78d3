// Templates for signed integers, scalar or vector. templates.py explains the dialect.

INLINE V abs(V x) {
    return max(x, -x);
}

INLINE V sign(V x) {
    return max(min(x, 1), -1);
}

INLINE V shr(V a, V count) {
    return a >> (V)U_min((U)count, LAST_BIT);
}

// 1 in place of 0 and -1, the two divisors that can trap.
INLINE V safe_divisor(V b) {
    return where(U_lt((U)(b + 1), 2), 1, b);
}

INLINE V trunc_div(V a, V b) {
    return where(U_lt((U)(b + 1), 2), a * b, a / safe_divisor(b));
}

INLINE V fmod(V a, V b) {
    return a % safe_divisor(b);
}

// All ones where a truncated quotient is one more than the floor: its remainder opposes `b`.
INLINE V overshoots(V remainder, V b) {
    V nonzero = remainder | -remainder;
    return (V)(nonzero & (remainder ^ b)) >> LAST_BIT;
}

// `b` is neither 0 nor -1.
INLINE V floor_div_by(V a, V b) {
    V quotient = a / b;
    return quotient + overshoots(a - quotient * b, b);
}

// `b` is neither 0 nor -1.
INLINE V mod_by(V a, V b) {
    V remainder = a % b;
    return remainder + (b & overshoots(remainder, b));
}

INLINE V floor_div(V a, V b) {
    return where(U_lt((U)(b + 1), 2), a * b, floor_div_by(a, safe_divisor(b)));
}

INLINE V mod(V a, V b) {
    return mod_by(a, safe_divisor(b));
}

// Only 1 and -1 survive a negative exponent, and for them only its parity matters.
INLINE V pow(V base, V exponent) {
    M negative = lt(exponent, 0);
    V power = unsigned_pow(base, (U)where(negative, exponent & 1, exponent));
    return where(negative & ne(abs(base), 1), 0, power);
}
