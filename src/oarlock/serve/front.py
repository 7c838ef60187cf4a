"""The ASGI application. It admits every request, answers those for scores, and hands the others to FastAPI."""

from __future__ import annotations

import asyncio
import time
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from oarlock.serve.access import Access
from oarlock.serve.batching import Batcher
from oarlock.serve.limits import Limits
from oarlock.serve.messages import Answer, Refusal, overloaded, parse, too_large

SECONDS_EDGES = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
_RANKS = {"/predict": False, "/rank": True}
_JSON = (b"content-type", b"application/json")


@dataclass
class Traffic:
    """Plain numbers, since a Prometheus client's counters take a lock for each request."""

    statuses: Counter[int] = field(default_factory=Counter)
    durations: list[int] = field(default_factory=lambda: [0] * (len(SECONDS_EDGES) + 1))
    seconds: float = 0.0
    rows: int = 0


class Front:
    """FastAPI's routing and validation would take longer than scoring a row does."""

    def __init__(self, access: Access, batcher: Batcher, limits: Limits, traffic: Traffic, others: ASGIApp) -> None:
        self._access, self._batcher, self._limits = access, batcher, limits
        self._traffic, self._others = traffic, others
        self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, path, headers = time.perf_counter(), scope["path"], dict(scope["headers"])
        traffic, held = self._traffic, 0
        try:
            self._access.check(headers, public=path == "/health")
            if (ranks := _RANKS.get(path)) is None:
                return await self._others(scope, receive, send)
            if scope["method"] != "POST":
                raise Refusal(405, f"{path} takes POST; /docs shows how", (b"allow", b"POST"))
            if headers.get(b"content-encoding", b"identity") != b"identity":
                raise Refusal(415, "the body is compressed; send plain JSON")
            if int(headers.get(b"content-length", 0)) > self._limits.body_bytes:
                raise too_large("the body", self._limits)
            self._batcher.require_room()  # Before any work on the body.
            message = await receive()
            body = await self._rest(message, receive) if message.get("more_body") else message.get("body", b"")
            held = self._hold(len(body))
            request = parse(body, ranks, self._limits)
            answer = await self._batcher.submit(request)
            if answer.status == 200:
                traffic.rows += len(request.rows)
                traffic.seconds += (seconds := time.perf_counter() - started)
                traffic.durations[bisect_left(SECONDS_EDGES, seconds)] += 1
        except Refusal as refusal:
            answer = refusal.answer
        finally:
            self._held -= held
        traffic.statuses[answer.status] += 1
        await _send(answer, send)

    def _hold(self, size: int) -> int:
        if self._held + size > self._limits.held_bytes:
            raise overloaded(f"the requests in hand come to over {self._limits.held_bytes:,} bytes")
        self._held += size
        return size

    async def _rest(self, message: Message, receive: Receive) -> bytes:
        parts, size = [], 0
        try:
            async with asyncio.timeout(self._limits.seconds):
                while message["type"] == "http.request":
                    parts.append(part := message.get("body", b""))
                    if size + len(part) > self._limits.body_bytes:
                        raise too_large("the body", self._limits)
                    size += self._hold(len(part))
                    if not message.get("more_body"):
                        return b"".join(parts)
                    message = await receive()
        except TimeoutError:
            raise Refusal(408, f"the body took over {self._limits.seconds:g} s", (b"connection", b"close")) from None
        finally:
            self._held -= size
        raise Refusal(400, "the connection closed before the body ended")


async def _send(answer: Answer, send: Send) -> None:
    headers = [_JSON, (b"content-length", b"%d" % len(answer.body)), *answer.headers]
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    await send({"type": "http.response.body", "body": answer.body})
