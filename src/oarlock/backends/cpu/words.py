"""The block of int64 words through which threads share a step. Words that different threads write lie a LINE apart."""

LINE = 16
THREADS, YIELD, REST, REST_ARGUMENT, STATUS, FAILED_ID, FAILED_LIMIT = range(7)
KERNEL, FRAME, TASKS, SERIAL = range(LINE, LINE + 4)
DONE = 2 * LINE
ACTIVE = 3 * LINE
SEATS = 4 * LINE
REMAINING, END = range(2)
SCRATCH, PACKED = range(LINE // 2, LINE // 2 + 2)


def team_words(threads: int) -> int:
    return SEATS + threads * LINE
