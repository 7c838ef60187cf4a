import json
import threading
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import jsonschema
import pytest
from prometheus_client.parser import text_string_to_metric_families

from oarlock.errors import JobError
from oarlock.features import Category
from oarlock.serve import Limits, Server
from tests.features.rows import fitted
from tests.serve.serving import ROW, TOKEN, clicks, connect, predicted, scores, served, table_model, until

LIMITS = Limits(body_bytes=200_000, rows=100)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    clicks().save(path := tmp_path_factory.mktemp("served") / "模型 one")
    return path


@pytest.fixture(scope="module")
def client(folder):
    with served(folder, limits=LIMITS) as client:
        yield client


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_a_wrong_path_gets_an_error_like_any_other(client):
    answer = client.post("/score", json={"rows": [ROW]})
    assert (answer.status_code, "/predict" in answer.json()["error"]) == (404, True)


class Gate:
    """Holds the model's first call, which is on the worker thread, until it is opened."""

    def __init__(self, client):
        self.entered, self.opened = threading.Event(), threading.Event()
        scorer = client.server.versions.current
        self._answers, scorer.answers = scorer.answers, self

    def __call__(self, requests):
        self.entered.set()
        assert self.opened.wait(60)
        return self._answers(requests)


def test_scores_do_not_depend_on_the_label_the_order_of_fields_or_the_spelling_of_the_body(client):
    expected = predicted(client, [ROW])
    assert expected == {"scores": pytest.approx(scores(clicks(), [ROW]))}
    assert predicted(client, [{"click": 1, "note": {"a": []}} | dict(reversed(ROW.items()))]) == expected
    body = json.dumps({"rows": [ROW]}, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    assert client.post("/predict", content=iter([body[:9], body[9:]])).json() == expected


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("", 400, "cannot be read as JSON"),
        ('{"rows": [{"price": NaN}]}', 400, "null for NaN"),
        (b'{"rows": ["\xff"]}', 400, "send UTF-8"),
        ('{"rows": ' + "[" * 100_000, 400, "nest it less"),
        ('{"rows": [], "shared": {"a": ' + "[" * 900 + "]" * 900 + "}}", 422, "nested too deeply"),
        ('{"rows": [{"price": 1, "tags": [], "city": ' + "[" * 1000 + "]" * 1000 + "}]}", 422, "field 'city'"),
        ([ROW], 422, 'a list of "rows"'),
        ({"rows": [ROW], "top": 1}, 422, "'top'"),
        ({"rows": [ROW], "shared": []}, 422, '"shared" must be an object'),
        ({"rows": [ROW, {"town": "Oslo", "price": 1, "tags": None}]}, 422, "rows[1], field 'city': is missing"),
        ({"rows": [ROW | {"price": "dear"}]}, 422, "field 'price': 'dear' is not a finite number"),
        ({"rows": [ROW] * 101}, 413, "the limit is 100"),
        ({"rows": [ROW | {"city": "x" * 200_000}]}, 413, "200,000 bytes"),
        ({"rows": [ROW] * 100, "shared": {"tags": "x" * 2000}}, 413, "counted for each row"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_bad_request_is_told_why(client, body, status, words):
    answer = client.post("/predict", content=body if isinstance(body, str | bytes) else json.dumps(body))
    assert answer.status_code == status and words in answer.json()["error"]
    assert predicted(client, [ROW])


def test_a_body_of_no_stated_length_is_limited_too(client):
    assert client.post("/predict", content=iter([b" " * 70_000] * 20)).status_code == 413
    assert client.get("/predict").status_code == 405
    assert client.post("/predict", content=b"x", headers={"Content-Encoding": "gzip"}).status_code == 415
    assert client.post("/rank", json={"rows": [ROW], "top": 0}).status_code == 422


def test_headers_are_limited(client):
    with connect(client) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /health HTTP/1.1\r\nX: ")
        for _ in range(1000):
            connection.sendall(b"x" * 65536)
    assert predicted(client, [ROW])


def test_a_body_that_stops_coming_is_given_up(folder):
    with served(folder, limits=Limits(seconds=0.05)) as client, connect(client) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nContent-Length: 20\r\n\r\n{")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:80", "Origin": "http://localhost:80"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_sites_cannot_use_a_browser_to_call(client, headers, status):
    assert client.post("/predict", json={"rows": [ROW]}, headers=headers).status_code == status
    assert client.get("/model", headers=headers).status_code == status


def test_a_token_guards_all_but_health(folder):
    with served(folder, token=TOKEN) as client:
        for wrong in ("", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", TOKEN, "Basic x", f"Basic {TOKEN}"):
            assert client.post("/predict", json={"rows": [ROW]}, headers={"Authorization": wrong}).status_code == 401
        assert {client.get(path).status_code for path in ("/metrics", "/model", "/docs", "/openapi.json")} == {401}
        assert client.get("/health").json()["status"] == "ok"
        assert client.get("/docs", auth=("anyone", TOKEN)).status_code == 200
        client.headers.update({"Authorization": f"bearer {TOKEN}", "Host": "scores.example"})
        assert predicted(client, [ROW])
        assert client.post("/predict", json={"rows": []}, headers={"Origin": "https://site.example"}).status_code == 403


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "scores.example", "0"])
def test_any_other_address_needs_a_token_before_anything_is_bound(folder, host, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listened"))
    with pytest.raises(JobError, match="needs a token"):
        Server(folder, host=host)
    with pytest.raises(JobError, match="16 to 1,024"):
        Server(folder, host=host, token="")


def test_a_port_in_use(client, folder):
    with pytest.raises(JobError, match="choose another --port"):
        Server(folder, port=client.base_url.port)


def test_waiting_requests_are_batched_and_those_past_the_queue_are_refused(folder):
    with served(folder, limits=Limits(queue=4)) as client, ThreadPoolExecutor(5) as pool:
        gate, rows = Gate(client), [[ROW] * 100, *([ROW | {"price": price}] for price in (1, 20, 300, 4000))]
        calls = [pool.submit(predicted, client, rows[0])]
        assert gate.entered.wait(60)
        calls += [pool.submit(predicted, client, each) for each in rows[1:]]
        until(lambda: metrics(client)["oarlock_queued_requests",] == 4)
        refused = client.post("/predict", json={"rows": [ROW]})
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        gate.opened.set()
        for call, each in zip(calls, rows, strict=True):
            assert call.result()["scores"] == pytest.approx(scores(clicks(), each), abs=1e-6)
        assert metrics(client)["oarlock_batches_total",] < 5


def test_the_bodies_in_hand_are_limited_and_a_stop_answers_them(folder):
    with served(folder, limits=Limits(body_bytes=1000)) as client, ThreadPoolExecutor(4) as pool:
        gate, body = Gate(client), json.dumps({"rows": [ROW]}).ljust(1000)
        calls = [pool.submit(client.post, "/predict", content=body) for _ in range(4)]
        until(lambda: gate.entered.is_set() and metrics(client)["oarlock_queued_requests",] == 3)
        assert client.post("/predict", content=body).status_code == 503
        client.server.stop()

        def closed():
            try:
                return connect(client).close()
            except ConnectionError:
                return True

        until(closed)
        gate.opened.set()
        assert [call.result().status_code for call in calls] == [200] * 4
    assert client.log[-1] == "Stopped."


def test_a_fault_of_the_servers_own_fails_one_request(folder):
    with served(folder) as client:
        client.server.versions.current.answers = lambda requests: 1 / 0
        assert client.post("/predict", json={"rows": [ROW]}).status_code == 500
        del client.server.versions.current.answers
        assert predicted(client, [ROW]) and "ZeroDivisionError" in client.log[-1]


def test_unseen_keys_take_the_fallback_and_are_counted(folder):
    with served(folder) as client:
        rows = [ROW | {"city": city} for city in ("Oslo", "Rome", "Bern", None, "Lima")]
        found = predicted(client, rows)["scores"]
        client.post("/predict", content="{")
        counts = metrics(client)
    assert found == pytest.approx(scores(clicks(), rows)) and found[1] == found[2] and len(set(found)) == 4
    assert [counts["oarlock_feature_unseen_ratio", name] for name in ("city", "tags")] == [0.5, 0]
    assert counts["oarlock_feature_missing_ratio", "city"] == 0.2
    assert counts["oarlock_requests_total", "200"] == counts["oarlock_requests_total", "400"] == 1
    assert (counts["oarlock_rows_total",], counts["oarlock_request_seconds_count",]) == (5, 1)


def test_the_openapi_document_describes_what_is_sent_and_answered(client):
    document = client.get("/openapi.json").json()
    assert list(document["components"]["schemas"]["Row"]["properties"]) == list(ROW)

    def check(instance, content):
        schema = content["content"]["application/json"]["schema"] | {"components": document["components"]}
        jsonschema.validate(instance, schema, jsonschema.Draft202012Validator)

    for path in ("/predict", "/rank"):
        call = document["paths"][path]["post"]
        example = call["requestBody"]["content"]["application/json"]["example"]
        check(example, call["requestBody"])
        check(client.post(path, json=example).json(), call["responses"]["200"])
        check(client.post(path, json={"rows": [{}]}).json(), call["responses"]["422"])
        with pytest.raises(jsonschema.ValidationError):
            check({"rows": [{"city": {}}]}, call["requestBody"])


def test_a_columns_name_stays_text_and_the_page_loads_nothing(tmp_path):
    name = '</textarea><img src=x onerror="alert(1)">\n名 {x} \\'
    encoder = fitted({name: ["secret", "b"], "click": [0, 1]}, Category(name, min_count=1), labels=["click"])
    table_model(encoder).save(tmp_path / "model")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    with served(tmp_path / "model") as client:
        parser.feed((page := client.get("/", follow_redirects=True)).text)
        predicted(client, [{name: "new"}])
        assert metrics(client)["oarlock_feature_unseen_ratio", name] == 1
    assert name in texts and "secret" not in page.text
    assert [value for _, pairs in tags for key, value in pairs if key in ("src", "href")] == ["openapi.json"]
    assert "default-src 'none'" in page.headers["content-security-policy"]


def test_ipv6_loopback(folder):
    try:
        with served(folder, host="::1") as client:
            assert predicted(client, [ROW])
    except JobError as error:
        assert "cannot listen" in str(error)
        pytest.skip("there is no IPv6 loopback")
