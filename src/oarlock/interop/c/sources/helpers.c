/* The threads that help a context. They sleep here, and the kernels share out the work. */
#ifdef _WIN32
typedef HANDLE thread_handle;
typedef struct {
    SRWLOCK lock;
    CONDITION_VARIABLE rung;
} alarm_bell;
#define THREAD_FUNCTION DWORD WINAPI
#define OPEN_BELL(bell) (InitializeSRWLock(&(bell)->lock), InitializeConditionVariable(&(bell)->rung))
#define CLOSE_BELL(bell) (void)(bell)
#define HOLD_BELL(bell) AcquireSRWLockExclusive(&(bell)->lock)
#define DROP_BELL(bell) ReleaseSRWLockExclusive(&(bell)->lock)
#define AWAIT_BELL(bell) SleepConditionVariableSRW(&(bell)->rung, &(bell)->lock, INFINITE, 0)
#define RING_BELL(bell) WakeAllConditionVariable(&(bell)->rung)
#define START_THREAD(thread, run, argument) (((thread) = CreateThread(NULL, 0, run, argument, 0, NULL)) != NULL)
#define JOIN_THREAD(thread) (WaitForSingleObject(thread, INFINITE), CloseHandle(thread))

static void give_way(void) { SwitchToThread(); }
static void rest(int32_t microseconds) { Sleep((DWORD)microseconds / 1000); }
#else
typedef pthread_t thread_handle;
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t rung;
} alarm_bell;
#define THREAD_FUNCTION void *
#define OPEN_BELL(bell) (pthread_mutex_init(&(bell)->lock, NULL), pthread_cond_init(&(bell)->rung, NULL))
#define CLOSE_BELL(bell) (pthread_mutex_destroy(&(bell)->lock), pthread_cond_destroy(&(bell)->rung))
#define HOLD_BELL(bell) pthread_mutex_lock(&(bell)->lock)
#define DROP_BELL(bell) pthread_mutex_unlock(&(bell)->lock)
#define AWAIT_BELL(bell) pthread_cond_wait(&(bell)->rung, &(bell)->lock)
#define RING_BELL(bell) pthread_cond_broadcast(&(bell)->rung)
#define START_THREAD(thread, run, argument) (pthread_create(&(thread), NULL, run, argument) == 0)
#define JOIN_THREAD(thread) pthread_join(thread, NULL)

static void give_way(void) { sched_yield(); }

static void rest(int32_t microseconds)
{
    struct timespec length = {0};
    length.tv_nsec = 1000L * microseconds;
    nanosleep(&length, NULL);
}
#endif

enum { MOST_THREADS = 256 };

struct team {
    struct block room;
    int64_t *words;
    alarm_bell bell;
    unsigned calls;
    int closing, started;
    struct helper {
        struct team *team;
        thread_handle thread;
    } helpers[MOST_THREADS - 1];
};

static THREAD_FUNCTION help(void *argument)
{
    struct helper *helper = argument;
    struct team *team = helper->team;
    unsigned answered = 0;
    HOLD_BELL(&team->bell);
    while (!team->closing) {
        if (answered == team->calls) {
            AWAIT_BELL(&team->bell);
            continue;
        }
        answered = team->calls;
        DROP_BELL(&team->bell);
        KERNEL_ASSIST(team->words, 1 + (helper - team->helpers));
        HOLD_BELL(&team->bell);
    }
    DROP_BELL(&team->bell);
    return 0;
}

static void wake_team(struct team *team, int closing)
{
    if (!team->started) return;
    HOLD_BELL(&team->bell);
    team->calls++;
    team->closing = closing;
    RING_BELL(&team->bell);
    DROP_BELL(&team->bell);
}

/* Close it even if this fails. */
static int open_team(struct team *team, int threads)
{
    OPEN_BELL(&team->bell);
    if (!make_room(&team->room, 8.0 * (TEAM_SEATS + threads * TEAM_LINE))) return 0;
    team->words = team->room.start;
    team->words[TEAM_THREADS] = threads;
    team->words[TEAM_YIELD] = (int64_t)(uintptr_t)give_way;
    team->words[TEAM_REST] = (int64_t)(uintptr_t)rest;
    team->words[TEAM_REST_ARGUMENT] = 1;
    for (; team->started < threads - 1; team->started++) {
        struct helper *helper = &team->helpers[team->started];
        helper->team = team;
        if (!START_THREAD(helper->thread, help, helper)) return 0;
    }
    return 1;
}

static void close_team(struct team *team)
{
    wake_team(team, 1);
    for (int place = 0; place < team->started; place++) JOIN_THREAD(team->helpers[place].thread);
    CLOSE_BELL(&team->bell);
    free(team->room.allocated);
}
