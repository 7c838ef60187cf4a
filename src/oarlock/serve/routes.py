"""The endpoints that tell about a server."""

from dataclasses import asdict
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from oarlock.serve.limits import Limits
from oarlock.serve.monitoring import Monitor
from oarlock.serve.openapi import document
from oarlock.serve.page import POLICY, page


def routes(monitor: Monitor, limits: Limits, needs_token: bool) -> FastAPI:
    """They are coroutines, so that they read the counters on the thread that writes them."""
    app, versions = FastAPI(openapi_url=None), monitor.versions  # FastAPI's own page loads scripts from a CDN.
    registry = CollectorRegistry()
    registry.register(monitor)
    ProcessCollector(registry=registry)

    @app.exception_handler(404)
    async def not_found(*_: object) -> Response:
        return JSONResponse({"error": "there is no such page; POST rows to /predict or /rank, or see /docs"}, 404)

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, Any]:
        return {"status": "ok", "version": versions.current.version, "damaged": list(versions.faults)}

    @app.get("/model")
    async def model() -> dict[str, Any]:
        scorer = versions.current
        return {
            "version": scorer.version,
            "fields": list(scorer.intake.fields),
            "outputs": [each.name for each in scorer.outputs],
            "batches_requests": scorer.joins,
            "limits": asdict(limits),
            "damaged": {number: fault.message for number, fault in versions.faults.items()},
        }

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json")
    async def openapi() -> dict[str, Any]:
        return document(versions.current, limits, needs_token)

    @app.get("/docs")
    async def docs() -> Response:
        scorer = versions.current
        return HTMLResponse(
            page(scorer, document(scorer, limits, needs_token)), 200, {"Content-Security-Policy": POLICY}
        )

    @app.get("/")
    async def home() -> Response:
        return RedirectResponse("docs")

    return app
