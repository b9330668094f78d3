#ifndef FFT_BYTES
#if defined(__AVX512F__)
#define FFT_BYTES 64
#elif defined(__AVX__)
#define FFT_BYTES 32
#else
#define FFT_BYTES 16
#endif
#define FFT_EACH_2(f, i) f(i), f(i + 1)
#define FFT_EACH_4(f, i) FFT_EACH_2(f, i), FFT_EACH_2(f, i + 2)
#define FFT_EACH_8(f, i) FFT_EACH_4(f, i), FFT_EACH_4(f, i + 4)
#define FFT_EACH_16(f, i) FFT_EACH_8(f, i), FFT_EACH_8(f, i + 8)
#define FFT_EVEN(i) 2 * (i)
#define FFT_ODD(i) 2 * (i) + 1
#define FFT_WOVEN(i) (i) / 2 + (i) % 2 * FFT_LANES
#endif

#define FFT_LANES (FFT_BYTES / $itemsize)
#if FFT_LANES == 16
#define FFT_EACH FFT_EACH_16
#elif FFT_LANES == 8
#define FFT_EACH FFT_EACH_8
#elif FFT_LANES == 4
#define FFT_EACH FFT_EACH_4
#else
#define FFT_EACH FFT_EACH_2
#endif
#ifdef __clang__
#define FFT_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define FFT_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (${f}_picks){__VA_ARGS__})
#endif

// Each lane belongs to another transform, so a butterfly never looks across lanes.
typedef $T ${f}_vector __attribute__((vector_size(FFT_BYTES)));
typedef $T ${f}_unaligned __attribute__((vector_size(FFT_BYTES), aligned($itemsize)));
typedef int${bits}_t ${f}_picks __attribute__((vector_size(FFT_BYTES)));
typedef struct { ${f}_vector re, im; } ${f}_lanes;
typedef struct { $T re, im; } ${f}_pair;

static inline ${f}_lanes ${f}_load(const ${f}_pair *from) {
    const ${f}_vector a = ((const ${f}_unaligned *)from)[0], b = ((const ${f}_unaligned *)from)[1];
    return (${f}_lanes){FFT_SHUFFLE(a, b, FFT_EACH(FFT_EVEN, 0)), FFT_SHUFFLE(a, b, FFT_EACH(FFT_ODD, 0))};
}

static inline void ${f}_store(${f}_pair *to, ${f}_lanes z) {
    ((${f}_unaligned *)to)[0] = FFT_SHUFFLE(z.re, z.im, FFT_EACH(FFT_WOVEN, 0));
    ((${f}_unaligned *)to)[1] = FFT_SHUFFLE(z.re, z.im, FFT_EACH(FFT_WOVEN, FFT_LANES));
}

#define FFT_PLUS(z, w) ((${f}_lanes){(z).re + (w).re, (z).im + (w).im})
#define FFT_MINUS(z, w) ((${f}_lanes){(z).re - (w).re, (z).im - (w).im})
#define FFT_TIMES(z, w) ((${f}_lanes){(z).re * (w).re - (z).im * (w).im, (z).re * (w).im + (z).im * (w).re})

// One step within a strip: y[q + s (p i + k)] = roots[i k s] sum_j x[q + s (i + m j)] roots[j k m s].
static void ${f}_by_four(const ${f}_lanes *restrict x, ${f}_lanes *restrict y, int m, int s, const ${f}_pair *roots) {
    for (int i = 0; i < m; i++, y += 3 * s) {
        const ${f}_pair w1 = roots[i * s], w2 = roots[2 * i * s], w3 = roots[3 * i * s];
        for (int q = 0; q < s; q++, x++, y++) {
            const ${f}_lanes a = FFT_PLUS(x[0], x[2 * m * s]), b = FFT_MINUS(x[0], x[2 * m * s]);
            const ${f}_lanes c = FFT_PLUS(x[m * s], x[3 * m * s]), d = FFT_MINUS(x[m * s], x[3 * m * s]);
            const ${f}_lanes y1 = {b.re + d.im, b.im - d.re}, y2 = FFT_MINUS(a, c), y3 = {b.re - d.im, b.im + d.re};
            y[0] = FFT_PLUS(a, c);
            if (i) y[s] = FFT_TIMES(y1, w1), y[2 * s] = FFT_TIMES(y2, w2), y[3 * s] = FFT_TIMES(y3, w3);
            else y[s] = y1, y[2 * s] = y2, y[3 * s] = y3;
        }
    }
}

// An odd prime. Inputs j and p - j enter outputs k and p - k by their sum and their difference.
static inline __attribute__((always_inline)) void ${f}_by_odd(
    ${f}_lanes *restrict x, ${f}_lanes *restrict y, int p, int m, int s, const ${f}_pair *roots
) {
    const int apart = m * s;
    for (int i = 0; i < m; i++, y += (p - 1) * s)
        for (int q = 0; q < s; q++, x++, y++) {
            ${f}_lanes total = x[0];
            for (int j = 1; 2 * j < p; j++) {
                const ${f}_lanes u = x[j * apart], v = x[(p - j) * apart];
                x[j * apart] = FFT_PLUS(u, v), x[(p - j) * apart] = FFT_MINUS(u, v);
                total = FFT_PLUS(total, x[j * apart]);
            }
            y[0] = total;
            for (int k = 1; 2 * k < p; k++) {
                ${f}_lanes a = x[0], b = {{0}, {0}};
                for (int j = 1, power = k; 2 * j < p; j++, power += power + k < p ? k : k - p) {
                    const ${f}_pair w = roots[power * apart];
                    a.re += w.re * x[j * apart].re, a.im += w.re * x[j * apart].im;
                    b.re -= w.im * x[(p - j) * apart].im, b.im += w.im * x[(p - j) * apart].re;
                }
                y[k * s] = FFT_TIMES(FFT_PLUS(a, b), roots[i * k * s]);
                y[(p - k) * s] = FFT_TIMES(FFT_MINUS(a, b), roots[i * (p - k) * s]);
            }
        }
}

// Transforms the strip x, with y to work in, and returns the one that holds the result.
static ${f}_lanes *${f}_strip(${f}_lanes *x, ${f}_lanes *y, int n, const ${f}_pair *roots) {
    for (int s = 1, p; n > 1; n /= p, s *= p) {
        if (n % 4 == 0) {
            ${f}_by_four(x, y, n / (p = 4), s, roots);
        } else if (n == 2) {
            p = 2;
            for (int q = 0; q < s; q++) y[q] = FFT_PLUS(x[q], x[q + s]), y[q + s] = FFT_MINUS(x[q], x[q + s]);
        } else {
            for (p = 3; n % p; p += 2) {}
            if (p == 3) ${f}_by_odd(x, y, 3, n / 3, s, roots);
            else ${f}_by_odd(x, y, p, n / p, s, roots);
        }
        ${f}_lanes *const spare = x;
        x = y, y = spare;
    }
    return x;
}

// Where each lane's numbers start. They are `apart` from one digit to the next.
typedef struct { int64_t at[FFT_LANES], apart; } ${f}_places;

static inline int ${f}_steps_by(const ${f}_places *places, int step) {
    int holds = 1;
    for (int l = 1; l < FFT_LANES; l++) holds &= places->at[l] == places->at[0] + l * step;
    return holds;
}

// Gives the first digit's pairs, side by side, and sets how far apart the digits then are.
static const ${f}_pair *${f}_gathered(const ${f}_pair *from, ${f}_places *places, int n, ${f}_lanes *room, int64_t *apart) {
    if (${f}_steps_by(places, 1)) return *apart = places->apart, from + places->at[0];
    ${f}_pair *const to = (${f}_pair *)room;
    for (int l = 0; l < FFT_LANES; l++) {
        const ${f}_pair *lane = from + places->at[l];
        const int64_t step = places->apart;
        _Pragma("GCC unroll 4") for (int j = 0; j < n; j++) to[j * FFT_LANES + l] = lane[j * step];
    }
    return *apart = FFT_LANES, to;
}

// y[b, p, k, q] = twiddles[k, p] sum_j x[b, j, p, q] roots[j k], a strip of lanes at a time.
// The inverse is the same, between two exchanges of the real and the imaginary parts.
static void $f(void *const *arrays, const int64_t *sizes) {
    const ${f}_pair *const x = arrays[0], *const roots = arrays[1], *const twiddles = arrays[2];
    ${f}_pair *const y = arrays[3];
    const int64_t rest = sizes[2], done = sizes[3], count = sizes[0] * rest * done;
    const int n = sizes[1], inverse = sizes[4];
    ${f}_lanes strips[2 * n];
    ${f}_places in = {.apart = rest * done}, turn = {.apart = rest}, out = {.apart = done};
    for (int64_t first = 0, b = 0, p = 0, q = 0, apart; first < count; first += FFT_LANES) {
        for (int l = 0; l < FFT_LANES; l++) {
            in.at[l] = (b * n * rest + p) * done + q, turn.at[l] = p, out.at[l] = (b * rest + p) * n * done + q;
            if (first + l + 1 >= count || ++q < done) continue;  // spare lanes repeat the last
            q = 0;
            if (++p == rest) p = 0, b++;
        }
        const ${f}_pair *from = ${f}_gathered(x, &in, n, strips + n, &apart);
        for (int j = 0; j < n; j++, from += apart) {
            const ${f}_lanes z = ${f}_load(from);
            __builtin_prefetch(from + FFT_LANES, 0, 2), __builtin_prefetch(from + FFT_LANES * 3 / 2, 0, 2);
            if (inverse) strips[j].re = z.im, strips[j].im = z.re;
            else strips[j].re = z.re, strips[j].im = z.im;
        }
        ${f}_lanes *const found = ${f}_strip(strips, strips + n, n, roots);
        ${f}_lanes *const spare = found == strips ? strips + n : strips;
        if (!${f}_steps_by(&turn, 0)) {
            from = ${f}_gathered(twiddles, &turn, n, spare, &apart);
            for (int k = 1; k < n; k++) {
                const ${f}_lanes w = ${f}_load(from += apart);
                __builtin_prefetch(from + FFT_LANES, 0, 2), __builtin_prefetch(from + FFT_LANES * 3 / 2, 0, 2);
                found[k] = FFT_TIMES(found[k], w);
            }
        } else if (turn.at[0]) {
            for (int k = 1; k < n; k++) found[k] = FFT_TIMES(found[k], twiddles[k * rest + turn.at[0]]);
        }
        const int is_together = ${f}_steps_by(&out, 1);
        ${f}_pair *to = is_together ? y + out.at[0] : (${f}_pair *)spare;
        for (int k = 0; k < n; k++, to += is_together ? done : FFT_LANES) {
            if (inverse) ${f}_store(to, (${f}_lanes){found[k].im, found[k].re});
            else ${f}_store(to, found[k]);
        }
        for (int l = 0; l < FFT_LANES && !is_together; l++) {
            ${f}_pair *const lane = y + out.at[l];
            _Pragma("GCC unroll 4") for (int k = 0; k < n; k++) lane[k * done] = ((${f}_pair *)spare)[k * FFT_LANES + l];
        }
    }
}

#undef FFT_LANES
#undef FFT_EACH
#undef FFT_SHUFFLE
#undef FFT_PLUS
#undef FFT_MINUS
#undef FFT_TIMES
