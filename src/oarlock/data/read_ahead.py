"""Prepares the items of a stream on background threads while the earlier ones are in use."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(prepare: Callable[[Item], Result], items: Iterator[Item], threads: int) -> Generator[Result]:
    """`map(prepare, items)`, one round of `threads` items ahead of the consumer. Neither may give None.

    A round's items are prepared at the same moment. Compute threads meet at barriers, so displacing one of them
    stalls them all: displacing them together costs the same time and gets more done. A round starts only after the
    one before it has ended, so at most `threads` items are ever in use. Closing the generator ends the threads.
    With no threads, nothing is prepared ahead.
    """
    if not threads:
        yield from map(prepare, items)
        return

    def take_and_prepare(my_turn: Event, next_turn: Event) -> Result | None:
        my_turn.wait()
        try:
            item = next(items, None)
        finally:
            next_turn.set()
        return None if item is None else prepare(item)

    with ThreadPoolExecutor(threads, thread_name_prefix="oarlock-reader") as pool:

        def start_round() -> list[Future[Result | None]]:
            turns = [Event() for _ in range(threads + 1)]
            turns[0].set()
            return [pool.submit(take_and_prepare, turns[i], turns[i + 1]) for i in range(threads)]

        upcoming = start_round()
        while True:
            wait(upcoming)
            finished, upcoming = upcoming, start_round()
            for future in finished:
                result = future.result()
                if result is None:
                    return
                yield result
