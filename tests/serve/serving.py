"""Small saved models, and servers of them on loopback ports that the system chooses."""

import socket
import time
from contextlib import contextmanager
from functools import cache

import httpx
import numpy as np

import oarlock as ok
from oarlock.features import Category, Label, Multi, Number
from oarlock.graph import Program
from oarlock.jobs.tables import TableJob
from oarlock.jobs.tables.tasks import build_task
from oarlock.runtime import Engine
from oarlock.serve import Server
from oarlock.train import SavedModel
from tests.features.rows import fitted, visits

ROW = {"city": "Oslo", "price": 12.5, "tags": ["sale"]}
TOKEN = "a-token-for-the-tests"


def random_model(outputs, schema=None, seed=0):
    """Its weights are far from 0, so that every input shows in a score."""
    executor, generator = ok.Executor("reference"), np.random.default_rng(seed)
    for name, variable in (program := Program(outputs)).variables.items():
        executor.scope[name] = generator.normal(0, 0.3, variable.shape).astype(variable.dtype)
    return SavedModel(program, executor, schema)


def table_model(encoder, seed=0, model="lr", **options):
    task = build_task(TableJob({}, "click", model=model, model_options=options), encoder)
    return random_model(task.outputs, encoder, seed)


@cache
def clicks(seed=0):
    encoder = fitted(visits(200), Category("city"), Number("price"), Multi("tags"), labels=[Label("click")])
    return table_model(encoder, seed)


def scores(model, rows):
    return model.score({name: [row[name] for row in rows] for name in rows[0]})["score"].tolist()


@contextmanager
def served(model, backend="reference", **options):
    """A client, with the `server` and its `log`."""
    log = []
    server = Server(model, port=0, engine=Engine(backend, 1), tell=log.append, **options)
    with server.running(), httpx.Client(base_url=server.url, trust_env=False, timeout=60, verify=False) as client:
        client.server, client.log = server, log
        yield client


def predicted(client, rows, path="/predict", **others):
    answer = client.post(path, json={"rows": rows, **others})
    assert answer.status_code == 200, answer.text
    return answer.json()


def connect(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
