#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define SWAP(a, b) do { __typeof__(a) first = a; a = b, b = first; } while (0)
