"""`oarlock serve` under wrk on loopback, beside an empty FastAPI endpoint.

    python benchmarks/serving.py [rate] [large] [swaps] [overload]

The model is the zoo's DeepFM at its usual size, trained on the Criteo sample: 13 numbers and 26 categories a row.
`--slots` takes PaddleRec's xDeepFM at its full size instead, with its starting weights and generated rows.
"""

import gzip
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from common import SHARED, oarlock, parser_of

from oarlock.data import SlotReader
from oarlock.data.synthetic import write_clicks
from oarlock.jobs.paddlerec import PaddleRecJob
from oarlock.runtime import Scope
from oarlock.train.saved_model import save

CRITEO = SHARED / "data" / "criteo"
EMPTY = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()
@app.post("/predict")
async def predict():
    return {}
uvicorn.run(app, port=int(sys.argv[1]), access_log=False, proxy_headers=False, server_header=False, log_level="error")
"""
WRK_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(run, latency)
  local errors = run.errors
  print(string.format('{"requests": %d, "rate": %f, "p50": %f, "p99": %f, "most": %f, "refused": %d, "broken": %d}',
    run.requests, run.requests / run.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    latency.max / 1e3, errors.status, errors.connect + errors.read + errors.write + errors.timeout))
end
"""
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url):
    with _direct.open(url, timeout=60) as answer:
        return answer.read().decode()


class Server(NamedTuple):
    port: int
    pid: int

    def __str__(self):
        return f"http://127.0.0.1:{self.port}"


@contextmanager
def listening(*command):
    """Runs Python with `command` and then a free port, and gives the server."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, *map(str, command), str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                try:
                    get(f"http://127.0.0.1:{port}/openapi.json")
                    break
                except OSError:
                    if server.poll() is not None:
                        sys.exit("the server did not start")
                    time.sleep(0.1)
            yield Server(port, server.pid)
        finally:
            server.terminate()


def serving(model, *options):
    return listening("-m", "oarlock", "serve", model, *options, "--port")


def criteo_rows(count):
    def row(line):
        cells = enumerate(line.rstrip("\n").split("\t"))
        return {f"c{at}": None if not cell else int(cell) if at <= 13 else cell for at, cell in cells if at}

    with gzip.open(CRITEO / "test.tsv.gz", "rt", encoding="utf-8") as lines:
        return list(map(row, islice(lines, count)))


def table_model(path):
    data = ["--data", CRITEO / "train.tsv.gz", "--no-header", "--label", "c0", "-o", "training.epochs=1"]
    oarlock("train", *data, "--model", "deepfm", "--out", path)
    return criteo_rows(10_000)


def slot_model(path):
    task = PaddleRecJob(SHARED / "paddlerec" / "models" / "rank" / "xdeepfm" / "config_bigdata.yaml").task
    save(path, task.outputs, Scope(), task.schema)
    write_clicks(log := path.with_name("clicks"), 10_000, task.schema, seed=0)
    (batch,) = SlotReader(log, task.schema, 10_000)
    pairs = zip(batch["ids"].tolist(), batch["dense"].astype(float).round(6).tolist(), strict=True)
    return [{"dense_feature": dense} | dict(zip(task.schema.id_slots, ids, strict=True)) for ids, dense in pairs]


class Load:
    def __init__(self, folder, seconds, rows):
        self.folder, self.seconds, self.rows = folder, seconds, rows
        (folder / "wrk.lua").write_text(WRK_SCRIPT, encoding="utf-8")
        self.single = [{"rows": [row]} for row in self.rows]

    def start(self, url, bodies, connections, seconds=None):
        (path := self.folder / "bodies.jsonl").write_text("\n".join(map(json.dumps, bodies)), encoding="utf-8")
        options = ["-t1", f"-c{connections}", f"-d{seconds or self.seconds}s", "--timeout", "30s"]
        command = ["wrk", *options, "-s", self.folder / "wrk.lua", url, "--", path]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    @staticmethod
    def result(wrk):
        return json.loads(wrk.communicate()[0].splitlines()[-1])

    def run(self, *arguments):
        return self.result(self.start(*arguments))


def described(run):
    latency = f"p50 {run['p50']:.2f} ms, p99 {run['p99']:.2f} ms, most {run['most']:.0f} ms"
    return f"{run['rate']:,.0f} a second; {latency}; {run['refused']:,} refused, {run['broken']:,} broken"


def rate(load, model, options):
    with listening("-c", EMPTY) as empty, serving(model, *options) as ours:
        for connections in (64, 16, 1):
            base, run = (load.run(f"{url}/predict", load.single, connections) for url in (empty, ours))
            print(f"{connections} connections, empty FastAPI: {described(base)}")
            print(f"{connections} connections, one row: {described(run)}; {run['rate'] / base['rate']:.2f}x")


def large(load, model, options):
    user = dict(list(load.rows[0].items())[:-9])
    candidates = [{name: value for name, value in row.items() if name not in user} for row in load.rows[:1000]]
    with serving(model, *options) as url:
        for title, path, body in (
            ("100 rows", "predict", {"rows": load.rows[:100]}),
            ("1,000 rows", "predict", {"rows": load.rows[:1000]}),
            ("10,000 rows", "predict", {"rows": load.rows}),
            ("the top 10 of 1,000 candidates", "rank", {"shared": user, "rows": candidates, "top": 10}),
        ):
            run = load.run(f"{url}/{path}", [body], 1)
            print(f"1 connection, {title}: {described(run)}; {run['rate'] * len(body['rows']):,.0f} rows a second")


def swaps(load, model, options):
    """Ten whole versions and then a damaged one, each copied in file by file."""

    def wait_until(key, value):
        while str(json.loads(get(f"{url}/health"))[key]).partition("-")[0] != value:
            time.sleep(0.1)

    shutil.copytree(model, (versions := load.folder / "versions") / "0")
    with serving(versions, *options) as url:
        wrk = load.start(f"{url}/predict", load.single, 64, 600)
        for number in range(1, 11):
            shutil.copytree(model, versions / str(number))
            wait_until("version", str(number))
        shutil.copytree(model, versions / "11", ignore=shutil.ignore_patterns("weights.*"))
        wait_until("damaged", "[11]")
        while statuses(url)["200"] < 101_000:
            time.sleep(0.5)
        wrk.send_signal(signal.SIGINT)
        run = load.result(wrk)
        print(f"{run['requests']:,} requests across ten swaps: {described(run)}; then {get(f'{url}/health')}")


def overload(load, model, options):
    with serving(model, "--max-queue", 64, *options) as url:
        run = load.run(f"{url}/predict", load.single, 512)
        print(f"512 connections and a queue of 64: {described(run)}; by status {statuses(url)}")


def statuses(url):
    found = re.findall(r'^oarlock_requests_total\{status="(\d+)"\} (\S+)', get(f"{url}/metrics"), re.MULTILINE)
    return {status: round(float(count)) for status, count in found}


PARTS = {part.__name__: part for part in (rate, large, swaps, overload)}

if __name__ == "__main__":
    parser = parser_of(__doc__, PARTS)
    parser.add_argument("--slots", action="store_true")
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--threads")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = (slot_model if given.slots else table_model)(saved := Path(scratch) / "model")
        load = Load(Path(scratch), given.seconds, rows)
        for part in given.parts:
            PARTS[part](load, saved, ["--threads", given.threads] if given.threads else [])
