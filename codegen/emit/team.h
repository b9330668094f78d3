#ifdef _OPENMP
#include <omp.h>
#define TEAM ((struct team){omp_get_thread_num(), omp_get_num_threads()})
#else
#define TEAM ((struct team){0, 1})
#endif
