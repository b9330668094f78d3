// Templates for any integers, scalar or vector. templates.py explains the dialect.

INLINE V max(V a, V b) {
    return where(lt(a, b), b, a);
}

INLINE V min(V a, V b) {
    return where(lt(b, a), b, a);
}

INLINE V shl(V a, V count) {
    V shifted = (V)((U)a << ((U)count & LAST_BIT));
    return where(U_lt((U)count, BITS), shifted, 0);
}

// By squaring, until no lane has a bit of its exponent left.
INLINE V unsigned_pow(V base, U exponent) {
    V power = splat(1);
    for (; any(U_ne(exponent, 0)); exponent >>= 1) {
        power = where(U_ne(exponent & 1, 0), power * base, power);
        base *= base;
    }
    return power;
}
