"""Scores together the requests that arrived together. None ever waits for company."""

from __future__ import annotations

import asyncio
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from oarlock.serve.limits import Limits
from oarlock.serve.messages import Answer, Refusal, Request, overloaded
from oarlock.serve.scorer import Scorer
from oarlock.train.display import say

_QUICK_SECONDS = 0.01
"""A batch that takes less is scored on the event loop, which spares two switches of thread."""
_QUICK_BYTES = 1 << 20
_BATCH_SECONDS = 0.05
_BATCH_ROWS = 1024


class _Waiting(NamedTuple):
    request: Request
    answer: asyncio.Future[Answer]
    since: float


class Batcher:
    def __init__(self, current: Callable[[], Scorer], limits: Limits, tell: Callable[[str], object] = say) -> None:
        self.waiting: deque[_Waiting] = deque()
        self.batches = 0
        self._current, self._limits, self._tell = current, limits, tell
        self._busy = False
        self._rows_a_second = 0.0
        self._worker = ThreadPoolExecutor(1, "oarlock-scoring")

    def require_room(self) -> None:
        if len(self.waiting) >= self._limits.queue:
            raise overloaded(f"{len(self.waiting):,} requests are waiting")

    def submit(self, request: Request) -> asyncio.Future[Answer]:
        self.require_room()
        loop = asyncio.get_running_loop()
        self.waiting.append(_Waiting(request, answer := loop.create_future(), time.perf_counter()))
        if not self._busy:
            self._busy = True
            loop.call_soon(self._start)  # By then, the other requests that were read with this one are in.
        return answer

    def close(self) -> None:
        self._worker.shutdown()

    def _start(self) -> None:
        scorer = self._current()
        batch, rows, size = self._take(scorer.joins)
        work = partial(self._score, scorer, [each.request for each in batch], rows)
        if rows <= self._rows_a_second * _QUICK_SECONDS and size <= _QUICK_BYTES:
            self._finish(batch, work())
        else:
            running = asyncio.get_running_loop().run_in_executor(self._worker, work)
            running.add_done_callback(lambda done: self._finish(batch, done.result()))

    def _take(self, joins: bool) -> tuple[list[_Waiting], int, int]:
        most = min(self._rows_a_second * _BATCH_SECONDS, _BATCH_ROWS) if joins else 0
        batch, rows, size = list[_Waiting](), 0, 0
        stale = time.perf_counter() - self._limits.seconds
        while self.waiting:
            request, answer, since = self.waiting[0]
            if since < stale:
                _settle(answer, overloaded(f"the request waited for {self._limits.seconds:g} s").answer)
            elif batch and (rows + len(request.rows) > most or size + request.size > self._limits.body_bytes):
                break
            else:
                batch.append(self.waiting[0])
                rows, size = rows + len(request.rows), size + request.size
            self.waiting.popleft()
        return batch, rows, size

    def _score(self, scorer: Scorer, requests: list[Request], rows: int) -> list[Answer]:
        if not requests:
            return []
        self.batches += 1
        started, before = time.perf_counter(), scorer.rows_scored
        try:
            answers = scorer.answers(requests)
        except Exception:
            if len(requests) > 1:
                return [self._score(scorer, [each], len(each.rows))[0] for each in requests]
            self._tell(f"A request could not be scored:\n{traceback.format_exc()}")
            return [Refusal(500, "the rows could not be scored; the server's log says why").answer]
        if rows and scorer.rows_scored - before == rows:
            # A small batch is mostly fixed costs, so it says only that the model is at least so quick.
            seconds = max(time.perf_counter() - started, 1e-6)
            self._rows_a_second = max(rows / seconds, self._rows_a_second if seconds < _QUICK_SECONDS else 0)
        return answers

    def _finish(self, batch: list[_Waiting], answers: list[Answer]) -> None:
        for waiting, answer in zip(batch, answers, strict=True):
            _settle(waiting.answer, answer)
        self._busy = bool(self.waiting)
        if self._busy:
            asyncio.get_running_loop().call_soon(self._start)


def _settle(future: asyncio.Future[Answer], answer: Answer) -> None:
    if not future.cancelled():
        future.set_result(answer)
