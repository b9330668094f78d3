#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#define TEAM ((struct team){omp_get_thread_num(), omp_get_num_threads()})

// OpenMP's barrier spins for milliseconds, which on a busy machine starves the very thread that it
// waits for, and only a setting of the whole process changes that. Ours gives way to other work.
struct barrier {
    _Alignas(64) atomic_int arrived;
    _Alignas(64) atomic_int round, sleepers;
    int stopping, stopped;  // what one thread asks for before a meeting, all see after it
    pthread_mutex_t mutex;
    pthread_cond_t opened;
};
#define BARRIER {.mutex = PTHREAD_MUTEX_INITIALIZER, .opened = PTHREAD_COND_INITIALIZER}

// In nanoseconds. Most waits end within SPIN. Yielding is nearly free on an idle core, and waking a
// sleeper costs little beside a wait of PATIENCE. A yield that lasts STALL gave the core to work
// that does not give it back, so for the next CROWDED the thread sleeps instead, and is woken.
enum { SPIN = 5000, PATIENCE = 1000000, STALL = 500000, CROWDED = 30000000 };

static void sleep_through(struct barrier *barrier, int round) {
    pthread_mutex_lock(&barrier->mutex);
    barrier->sleepers++;
    while (barrier->round == round) pthread_cond_wait(&barrier->opened, &barrier->mutex);
    barrier->sleepers--;
    pthread_mutex_unlock(&barrier->mutex);
}

static void wait_through(struct barrier *barrier, int round) {
    static _Atomic int64_t crowded_until;
    for (const int64_t start = nanoseconds(); barrier->round == round;) {
        const int64_t now = nanoseconds();
        if (now - start < SPIN) continue;
        if (now - start > PATIENCE || now < crowded_until) return sleep_through(barrier, round);
        sched_yield();
        if (nanoseconds() - now > STALL) crowded_until = nanoseconds() + CROWDED;
    }
}

// Returns once every thread of the team has called it.
__attribute__((noinline, unused)) static void meet(struct barrier *barrier, struct team team) {
    const int round = barrier->round;
    if (++barrier->arrived < team.size) return wait_through(barrier, round);
    barrier->arrived = 0;
    barrier->stopped = barrier->stopping;
    barrier->round++;
    if (barrier->sleepers) {
        pthread_mutex_lock(&barrier->mutex);
        pthread_mutex_unlock(&barrier->mutex);
        pthread_cond_broadcast(&barrier->opened);
    }
}
#else
#define TEAM ((struct team){0, 1})
struct barrier {
    int stopping, stopped;
};
#define BARRIER {0}
#define meet(barrier, team) ((barrier)->stopped = (barrier)->stopping)
#endif
