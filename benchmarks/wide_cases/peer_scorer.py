"""What one would write by hand around ONNX Runtime, to score the raw rows of `samples.log`.

python peer_scorer.py FOLDER predict DATA OUT | evaluate DATA | serve PORT
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime


class Scorer:
    def __init__(self, folder):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self._session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        self._columns = json.loads((folder / "keys.json").read_bytes())

    def _run(self, ids):
        parts = (self._session.run(None, {"ids": ids[at : at + 1024]})[0] for at in range(0, len(ids), 1024))
        return np.concatenate(list(parts))

    def of_rows(self, rows):
        return self._run(
            np.array([[known.get(row[name], other) for name, known, other in self._columns] for row in rows])
        )

    def of_frame(self, frame):
        import polars as pl

        ids = (pl.col(name).replace_strict(known, default=other) for name, known, other in self._columns)
        return self._run(frame.select(ids).to_numpy(order="c"))

    def of_file(self, path, *others):
        import polars as pl

        frame = pl.read_csv(path, columns=[*others, *(name for name, _, _ in self._columns)])
        return frame.select(*others, score=self.of_frame(frame))


def predict(scorer, data, out):
    scorer.of_file(data).write_csv(out)


def evaluate(scorer, data):
    from sklearn.metrics import log_loss, roc_auc_score

    labels, scores = scorer.of_file(data, "click")
    print(roc_auc_score(labels, scores), log_loss(labels, scores))


def serve(scorer, port):
    import fastapi
    import orjson
    import uvicorn

    app = fastapi.FastAPI()

    @app.post("/predict")
    async def scores(request: fastapi.Request):
        found = scorer.of_rows(orjson.loads(await request.body())["rows"])
        return fastapi.Response(orjson.dumps({"scores": found}, option=orjson.OPT_SERIALIZE_NUMPY))

    uvicorn.run(app, port=int(port), access_log=False, proxy_headers=False, server_header=False, log_level="error")


if __name__ == "__main__":
    {"predict": predict, "evaluate": evaluate, "serve": serve}[sys.argv[2]](Scorer(Path(sys.argv[1])), *sys.argv[3:])
