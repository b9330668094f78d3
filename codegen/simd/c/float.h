// Templates for the exact operations on vectors of floats. templates.py explains the dialect.

INLINE V abs(V x) {
    return (V)((I)x & ~SIGN_BIT);
}

INLINE V copysign(V magnitude, V x) {
    return (V)(((I)magnitude & ~SIGN_BIT) | ((I)x & SIGN_BIT));
}

// `value`, negated where the top bit of `signs` is set.
INLINE V flip(V value, V signs) {
    return (V)((I)value ^ ((I)signs & SIGN_BIT));
}

INLINE V sign(V x) {
    return where(lt(0.0, abs(x)), copysign(1.0, x), abs(x));
}

// The larger of the two, where `bound` is no NaN. A NaN in `x` is kept.
INLINE V at_least(V x, V bound) {
    return where(lt(x, bound), bound, x);
}

INLINE V at_most(V x, V bound) {
    return where(lt(bound, x), bound, x);
}

// All ones is a NaN. Only `b` is tested, so that an accumulator in `a` does not wait for the test.
INLINE V max(V a, V b) {
    return (V)((I)at_least(a, b) | ne(b, b));
}

INLINE V min(V a, V b) {
    return (V)((I)at_most(a, b) | ne(b, b));
}

INLINE V rint(V x) {
    V a = abs(x);
    return where(lt(a, WHOLE), copysign(a + WHOLE - WHOLE, x), x);
}

INLINE V floor(V x) {
    V nearest = rint(x);
    return where(lt(x, nearest), nearest - 1.0, nearest);
}

INLINE V ceil(V x) {
    return -floor(-x);
}

INLINE V trunc(V x) {
    return copysign(floor(abs(x)), x);
}

// While the quotient is small, it is right or one too large, and the FMA's result is exact.
INLINE V fmod(V x, V y) {
    V a = abs(x), b = abs(y), quotient = a / b;
    if (__builtin_expect(any(le(WHOLE, quotient) | eq(b, INFINITY)), 0)) return libm_fmod(x, y);
    V remainder = fma(-trunc(quotient), b, a);
    return copysign(where(lt(remainder, 0.0), remainder + b, remainder), x);
}

INLINE V mod(V a, V b) {
    V remainder = fmod(a, b);
    V wrapped = where(lt(flip(remainder, b), 0.0), remainder + b, remainder);
    return copysign(wrapped, b);
}

// As NumPy does: from the exact remainder, and then snapped to a whole number.
INLINE V floor_div(V a, V b) {
    V remainder = fmod(a, b), plain = a / b;
    V quotient = (a - remainder) / b;
    quotient = where(lt(flip(remainder, b), 0.0), quotient - 1.0, quotient);
    V whole = floor(quotient);
    whole = where(lt(0.5, quotient - whole), whole + 1.0, whole);
    return where(eq(b, 0.0), plain, where(eq(quotient, 0.0), copysign(0.0, plain), whole));
}

// `x` if an int32 holds its whole part, and otherwise the smallest int32.
INLINE V fit_int32(V x) {
    return where(lt(abs(x), 0x1p31), x, -0x1p31);
}

INLINE V fit_int64(V x) {
    return where(lt(abs(x), 0x1p63), x, -0x1p63);
}

// The upper half of uint64's range, moved to the int64s that have the same bits.
INLINE V wrap_to_int64(V x) {
    return where(le(0x1p63, x) & lt(x, 0x1p64), x - 0x1p64, x);
}

// Cut to float32's precision, with the last bit set if any was lost, so that rounding it further
// is like rounding `x` once.
INLINE V round_to_odd_f64(V x) {
    U bits = (U)x;
    return (V)((bits | ((bits & 0x1fffffff) + 0x1fffffff)) >> 29 << 29);
}

// The multiplication corrects the exponent's bias, and normalises a subnormal.
INLINE V from_half_f32(U half) {
    U magnitude = (half & 0x7fff) << 13;
    V finite = (V)magnitude * 0x1p112;
    V value = where(lt(finite, 0x1p16), finite, (V)(magnitude | 0x7f800000));
    return flip(value, (V)(half << 16));
}

// Adding a power of two 13 binades up makes the hardware round away the bits that a half lacks.
INLINE U to_half_f32(V x) {
    V a = at_most(abs(x), 0x1p16);
    U binade = (U)at_least(a, 0x1p-14) & 0x7f800000;
    U rounder = binade + (13 << 23);
    U significand = (U)(a + (V)rounder) - rounder;
    U half = significand + (binade >> 13) - (113 << 10);
    return U_where(eq(x, x), half, 0x7e00) | ((U)x >> 31 << 15);
}

// A bfloat16 is the upper half of a float32.
INLINE V from_bfloat_f32(U upper) {
    return (V)(upper << 16);
}

// The sum carries into the upper half if the lower is past its middle, or at it under an odd bit.
INLINE U to_bfloat_f32(V x) {
    U upper = (U)x >> 16;
    U rounded = ((U)x + 0x7fff + (upper & 1)) >> 16;
    return U_where(eq(x, x), rounded, upper | 0x40);
}
