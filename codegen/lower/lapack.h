#include <stdlib.h>
#include <string.h>

// A loader fills this table. An export defines LINKED_LAPACK, and calls the library's own symbols.
#ifdef LINKED_LAPACK
#define FORTRAN(name, number) ({ extern void name##_(); name##_; })
#else
__attribute__((weak)) void (*tensoregg_lapack[32])();
#define FORTRAN(name, number) tensoregg_lapack[number]
#endif
// Fortran expects the length of each text after the last argument.
#define LENGTHS (size_t)1, (size_t)1
#define KEEP(...) __VA_ARGS__
#define DROP(...)
#define ROUTINE __attribute__((unused)) static void

// The matrices of a stack, and whatever one of them has been lent.
struct stack {
    int64_t count, *info;
    int m, n, k, r, rows, columns, status, lent;
    void *loans[12];
};

static inline struct stack stack_of(const int64_t *sizes, int64_t *info) {
    const int m = sizes[1], n = sizes[2], k = sizes[3];
    *info = MAX(MAX(sizes[1], sizes[2]), sizes[3]) > INT32_MAX ? -1 : 0;
    return (struct stack){*info ? 0 : sizes[0], info, m, n, k, MIN(m, n), MAX(m, 1), MAX(n, 1)};
}

// Null if there is no room, which ends the work on this matrix at its next `READY`.
static inline void *borrow(struct stack *s, double count, size_t width) {
    void *memory = count < 0x1p56 ? malloc((size_t)MAX(count, 1) * width) : 0;
    if (!memory) s->status = -1;
    return s->loans[s->lent++] = memory;
}

static inline void settle(struct stack *s) {
    while (s->lent) free(s->loans[--s->lent]);
    if (s->status && *s->info >= 0) *s->info = s->status > 0 ? 1 : -1;
    s->status = 0;
}

#define EACH_MATRIX(last) \
    struct stack s = stack_of(sizes, arrays[last]); \
    for (int64_t i = 0; i < s.count; settle(&s), i++)
#define READY if (s.status) continue
#define PART(type, position, length) ((type *)arrays[position] + i * (length))

// Up to this many rows, OpenBLAS spends longer on packing and on its threads than on substituting.
enum { MAX_OWN_ROWS = 128, MIN_OWN_SIDES = 8 };
#ifdef __AVX512F__
typedef double doubles __attribute__((vector_size(64)));
#elif defined __AVX__
typedef double doubles __attribute__((vector_size(32)));
#else
typedef double doubles __attribute__((vector_size(16)));
#endif
// A strip of a row. Of complex numbers, the real parts fill its first half.
union strip {
    doubles vectors[4];
    double parts[4 * sizeof(doubles) / sizeof(double)];
};
#define EACH_VECTOR _Pragma("GCC unroll 4") for (int v = 0; v < 4; v++)
#define TIMES_I(vectors) (v < 2 ? -vectors[v ^ 2] : vectors[v ^ 2])

// ---- For each kind of number

// to[j, i] = from[i, j], in tiles that stay in cache.
static inline void ${z}turn($T *to, int64_t to_step, const $T *from, int64_t from_step, int m, int n) {
    for (int top = 0; top < m; top += 16)
        for (int64_t j = 0; j < n; j++)
            for (int64_t i = top; i < MIN(top + (int64_t)16, m); i++)
                to[j * to_step + i] = from[i * from_step + j];
}

// A copy by columns that are `step` apart. LAPACK may loop for ever on what is not finite.
static inline $T *${z}columns(struct stack *s, const $T *x, int m, int n, int step, int is_wary) {
    const double *parts = (const double *)x;
    int64_t count = is_wary ? (int64_t)m * n * (sizeof *x / sizeof *parts) : 0;
    while (count && parts[count - 1] - parts[count - 1] == 0) count--;
    if (count) s->status = 1;
    $T *copy = borrow(s, (double)step * n, sizeof *copy);
    if (copy) ${z}turn(copy, step, x, n, m, n);
    return copy;
}

// ---- getrf
ROUTINE $name(void *const *arrays, const int64_t *sizes) {
    EACH_MATRIX(3) {
        const int64_t area = (int64_t)s.n * s.n;
        int *pivots = borrow(&s, s.n, sizeof *pivots);
        READY;
        ${z}turn(PART($T, 1, area), s.n, PART($T, 0, area), s.n, s.n, s.n);
        $getrf(&s.n, &s.n, PART($T, 1, area), &s.rows, pivots, &s.status);
        for (int j = 0; j < s.n; j++) PART(int64_t, 2, s.n)[j] = pivots[j] - 1;
    }
}

// ---- solve solve_transposed
// Forward through one triangle and back through the other, for a strip of the sides at a time.
ROUTINE ${name}_by_strips($T *x, int64_t k, const $T *factors, int64_t n) {
    union strip rows[MAX_OWN_ROWS];
    $T inverses[MAX_OWN_ROWS];
    const int64_t width = sizeof *rows / sizeof *x, down = $mode ? n : 1, across = $mode ? 1 : n;
    for (int64_t row = 0; row < n; row++) inverses[row] = 1 / factors[row * n + row];
    for (int64_t left = 0; left < k; left += width) {
        for (int64_t row = 0; row < n; row++)
            for (int64_t j = 0; j < width; j++) {
                const double *side = (double *)(x + row * k + MIN(left + j, k - 1));
                rows[row].parts[j] = side[0] ${if_complex}(, rows[row].parts[width + j] = side[1]);
            }
        for (int64_t step = 0; step < 2 * n; step++) {
            const int is_back = step >= n;
            const int64_t row = is_back ? 2 * n - 1 - step : step, count = is_back ? step - n : step;
            doubles rest[4] ${if_complex}(, turned[4] = {{0}});
            EACH_VECTOR rest[v] = rows[row].vectors[v];
            for (int64_t done = 0; done < count; done++) {  // the row before this one comes last
                const int64_t j = is_back ? n - 1 - done : done;
                const double *factor = (const double *)(factors + row * down + j * across);
                EACH_VECTOR rest[v] -= factor[0] * rows[j].vectors[v];
                ${if_complex}(EACH_VECTOR turned[v] -= factor[1] * rows[j].vectors[v];)
            }
            ${if_complex}(EACH_VECTOR rest[v] += TIMES_I(turned);)
            const double *inverse = (const double *)(inverses + row);
            EACH_VECTOR rows[row].vectors[v] =
                is_back == $mode ? rest[v] : inverse[0] * rest[v] ${if_complex}(+ inverse[1] * TIMES_I(rest));
        }
        for (int64_t row = 0; row < n; row++)
            for (int64_t j = 0; j < MIN(width, k - left); j++) {
                double *side = (double *)(x + row * k + left + j);
                side[0] = rows[row].parts[j] ${if_complex}(, side[1] = rows[row].parts[width + j]);
            }
    }
}

// By columns, x is its transpose, and is divided from the right by L and U, transposed too. The
// transposed system takes the same steps backwards.
ROUTINE $name(void *const *arrays, const int64_t *sizes) {
    int64_t info;
    struct stack s = stack_of(sizes, &info);
    const $T one = 1;
    for (int64_t i = 0, n = s.n, k = s.k; i < s.count && n && k; i++) {
        $T *x = memcpy(PART($T, 3, n * k), PART($T, 0, n * k), n * k * sizeof *x);
        $T *factors = PART($T, 1, n * n);
        const int is_own = n <= MAX_OWN_ROWS && k >= MIN_OWN_SIDES;
        if ($mode && is_own) {
            ${name}_by_strips(x, k, factors, n);
        } else if ($mode) {
            $trsm("R", "U", "N", "N", &s.k, &s.n, &one, factors, &s.n, x, &s.k, LENGTHS, LENGTHS);
            $trsm("R", "L", "N", "U", &s.k, &s.n, &one, factors, &s.n, x, &s.k, LENGTHS, LENGTHS);
        }
        for (int64_t step = 0; step < n; step++) {
            const int64_t row = $mode ? n - 1 - step : step;
            $T *own = x + row * k, *other = x + MIN(MAX(PART(int64_t, 2, n)[row], 0), n - 1) * k;
            for (int64_t j = 0; j < k; j++) {
                const $T held = own[j];
                own[j] = other[j], other[j] = held;
            }
        }
        if (!$mode && is_own) {
            ${name}_by_strips(x, k, factors, n);
        } else if (!$mode) {
            $trsm("R", "L", "T", "U", &s.k, &s.n, &one, factors, &s.n, x, &s.k, LENGTHS, LENGTHS);
            $trsm("R", "U", "T", "N", &s.k, &s.n, &one, factors, &s.n, x, &s.k, LENGTHS, LENGTHS);
        }
    }
}

// ---- potrf
// By columns, the lower triangle of a matrix is the upper one of its transpose, and so on back.
ROUTINE $name(void *const *arrays, const int64_t *sizes) {
    EACH_MATRIX(2) {
        const int64_t n = s.n;
        $T *lower = PART($T, 1, n * n);
        for (int64_t j = 0; j < n; j++) {
            memcpy(lower + j * n, PART($T, 0, n * n) + j * n, (j + 1) * sizeof *lower);
            memset(lower + j * n + j + 1, 0, (n - j - 1) * sizeof *lower);
        }
        $potrf("U", &s.n, lower, &s.rows, &s.status, LENGTHS);
    }
}

// ---- geqrf geqrf_q geqrf_full
ROUTINE $name(void *const *arrays, const int64_t *sizes) {
    EACH_MATRIX(2 + ($mode > 0)) {
        int kept = $mode == 2 ? s.m : s.r, width = MAX(s.n, kept), length = 64 * MAX(width, 1);
        $T *a = borrow(&s, (double)s.rows * width, sizeof *a);
        $T *tau = borrow(&s, s.r, sizeof *tau), *work = borrow(&s, length, sizeof *work);
        READY;
        ${z}turn(a, s.rows, PART($T, 0, (int64_t)s.m * s.n), s.n, s.m, s.n);
        $geqrf(&s.m, &s.n, a, &s.rows, tau, work, &length, &s.status);
        $T *upper = PART($T, 1 + ($mode > 0), (int64_t)kept * s.n);
        for (int64_t row = 0; row < kept; row++)
            for (int64_t j = 0; j < s.n; j++) upper[row * s.n + j] = j < row ? 0 : a[j * s.rows + row];
        if (!$mode) continue;
        $orgqr(&s.m, &kept, &s.r, a, &s.rows, tau, work, &length, &s.status);
        ${z}turn(PART($T, 1, (int64_t)s.m * kept), kept, a, s.rows, kept, s.m);
    }
}

// ---- syevd syevd_v
ROUTINE $name(void *const *arrays, const int64_t *sizes) {
    EACH_MATRIX(2 + $mode) {
        const int64_t area = (int64_t)s.n * s.n;
        $T *a = ${z}columns(&s, PART($T, 0, area), s.n, s.n, s.rows, 0), asked, *work = &asked;
        double asked_reals = 1, *reals = &asked_reals;
        int asked_integers, *integers = &asked_integers, lengths[] = {-1, -1, -1};
        for (int pass = 0; pass < 2 && !s.status; pass++) {
            $syevd($mode ? "V" : "N", "L", &s.n, a, &s.rows, PART(double, 1, s.n), work, lengths,
                   ${if_complex}(reals, lengths + 1,) integers, lengths + 2, &s.status, LENGTHS);
            if (pass) break;
            work = borrow(&s, lengths[0] = (double)asked, sizeof *work);
            reals = borrow(&s, lengths[1] = asked_reals, sizeof *reals);
            integers = borrow(&s, lengths[2] = asked_integers, sizeof *integers);
        }
        READY;
        if ($mode) ${z}turn(PART($T, 2, area), s.n, a, s.rows, s.n, s.n);
    }
}

// ---- geev geev_v
ROUTINE $name(void *const *arrays, const int64_t *sizes) {
    EACH_MATRIX(2 + $mode) {
        const int64_t n = s.n;
        $T *a = ${z}columns(&s, PART($T, 0, n * n), s.n, s.n, s.rows, 1), asked, *work = &asked;
        $T *vectors = borrow(&s, $mode * n * n, sizeof *a), *values = borrow(&s, n, sizeof *a);
        double *reals = borrow(&s, 2 * n, sizeof *reals);
        int length = -1;
        for (int pass = 0; pass < 2 && !s.status; pass++) {
            $geev("N", $mode ? "V" : "N", &s.n, a, &s.rows, values, ${if_real}(reals,) vectors,
                  &s.rows, vectors, &s.rows, work, &length, ${if_complex}(reals,) &s.status, LENGTHS);
            if (!pass) work = borrow(&s, length = (double)asked, sizeof *work);
        }
        READY;
        // Of a real matrix, a conjugate pair of vectors is one column of real parts and one of the rest.
        for (int64_t j = 0; j < n; j++) {
            const double imaginary = ${if_real}(reals[j] +) 0;
            const $T *first = vectors + (j - (imaginary < 0)) * n, *second = first + n;
            double _Complex *value = PART(double _Complex, 1, n) + j;
            *value = values[j];
            if (imaginary) __imag__ *value = imaginary;
            for (int64_t row = 0; row < $mode * n; row++) {
                double _Complex *element = PART(double _Complex, 2, n * n) + row * n + j;
                *element = first[row];
                if (imaginary) __imag__ *element = imaginary < 0 ? -second[row] : second[row];
            }
        }
    }
}

// ---- gesdd gesdd_uv gesdd_full
ROUTINE $name(void *const *arrays, const int64_t *sizes) {
    EACH_MATRIX($mode ? 4 : 2) {
        const int left = $mode == 2 ? s.m : $mode * s.r, right = $mode == 2 ? s.n : $mode * s.r;
        $T *a = ${z}columns(&s, PART($T, 0, (int64_t)s.m * s.n), s.m, s.n, s.rows, 1);
        $T *u = borrow(&s, (double)s.m * left, sizeof *u), asked, *work = &asked;
        $T *v = borrow(&s, (double)right * s.n, sizeof *v);
        int *integers = borrow(&s, 8.0 * s.r, sizeof *integers), step = MAX(right, 1), length = -1;
        ${if_complex}(double *reals = borrow(&s, s.r * (5.0 * s.r + 2.0 * (s.m + s.n) + 7), 8);)
        for (int pass = 0; pass < 2 && !s.status && s.r; pass++) {
            $gesdd(&"NSA"[$mode], &s.m, &s.n, a, &s.rows, PART(double, 1 + ($mode > 0), s.r), u,
                   &s.rows, v, &step, work, &length, ${if_complex}(reals,) integers, &s.status, LENGTHS);
            if (!pass) work = borrow(&s, length = (double)asked, sizeof *work);
        }
        if (s.status || !$mode) continue;
        for (int64_t j = 0; !s.r && j < (int64_t)s.m * left; j++) u[j] = j % (s.m + 1) == 0;
        for (int64_t j = 0; !s.r && j < (int64_t)right * s.n; j++) v[j] = j % (s.n + 1) == 0;
        ${z}turn(PART($T, 1, (int64_t)s.m * left), left, u, s.rows, left, s.m);
        ${z}turn(PART($T, 3, (int64_t)right * s.n), s.n, v, step, s.n, right);
    }
}

// ---- gelsd
ROUTINE $name(void *const *arrays, const int64_t *sizes) {
    EACH_MATRIX(6) {
        int step = MAX(s.rows, s.n), sides = MAX(s.k, 1), rank = 0, length = -1;
        $T *a = ${z}columns(&s, PART($T, 0, (int64_t)s.m * s.n), s.m, s.n, s.rows, 1);
        $T *x = borrow(&s, (double)step * sides, sizeof *x), asked, *work = &asked;
        double asked_reals = 1, *reals = &asked_reals;
        int asked_integers = 1, *integers = &asked_integers;
        READY;
        memset(x, 0, sizeof *x * step * sides);
        ${z}turn(x, step, PART($T, 1, (int64_t)s.m * s.k), s.k, s.m, s.k);
        for (int pass = 0; pass < 2 && !s.status && s.r; pass++) {
            $gelsd(&s.m, &s.n, &sides, a, &s.rows, x, &step, PART(double, 5, s.r), PART(double, 2, 1),
                   &rank, work, &length, ${if_complex}(reals,) integers, &s.status);
            if (pass) break;
            work = borrow(&s, length = (double)asked, sizeof *work);
            reals = borrow(&s, asked_reals, sizeof *reals);
            integers = borrow(&s, asked_integers, sizeof *integers);
        }
        READY;
        ${z}turn(PART($T, 3, (int64_t)s.n * s.k), s.k, x, step, s.k, s.n);
        *PART(int64_t, 4, 1) = rank;
    }
}
