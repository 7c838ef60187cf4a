/* Loads and calls the compiled model in model_kernels.o. See model.h. */
#if !defined(_WIN32) && !defined(__APPLE__) && !defined(_POSIX_C_SOURCE)
#define _POSIX_C_SOURCE 200809L
#endif

#include "model.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#endif

#if !($compiler_test)
#error "This model was exported for $target. Use a compiler for that, or export it with another --target."
#endif

#ifdef __MINGW32__
__attribute__((selectany)) int _fltused = 1; /* The object names this mark, which only Microsoft's library has. */
#endif

/* An input's axis, less `shift`. Without an input, the size is `shift` itself. */
struct size_source {
    int input, axis;
    int64_t shift;
};

/* A formula is a place in FORMULAS, which has its number of terms, and for each a scale, a number of factors, and
 * their places among the sizes. */
struct formulas {
    const char *written;
    int elements, shape[MODEL_MAX_RANK];
};

struct requirement {
    int formula;
    const char *fault;
};

/* Since C has no empty arrays, each table ends with a spare entry. */
$tables

int64_t KERNEL_STEP(const void *const *ports, int64_t *sizes, void *arena, int64_t *team);
int64_t KERNEL_ARENA_BYTES(const int64_t *sizes, int64_t threads);
void KERNEL_ASSIST(int64_t *team, int64_t seat);

static model_status fail(model_error *error, model_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (error) vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return status;
}

/* Memory that only grows. */
struct block {
    void *allocated, *start;
    size_t bytes;
};

/* What it held may be lost. Gives 0 if there is not so much memory. */
static int make_room(struct block *block, double bytes)
{
    if (block->allocated && bytes <= (double)block->bytes) return 1;
    if (bytes > (double)(SIZE_MAX / 2)) return 0;
    free(block->allocated);
    block->bytes = (size_t)bytes;
    block->allocated = calloc(block->bytes + 2 * ALIGNMENT, 1);
    if (!block->allocated) return 0;
    block->start = (char *)block->allocated + ALIGNMENT - (uintptr_t)block->allocated % ALIGNMENT;
    return 1;
}
