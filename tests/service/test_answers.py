"""Tests of what a running service answers, with a real client."""

import hashlib
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from openapi_schema_validator import OAS31Validator
from openapi_spec_validator import validate
from support.archives import zip_of
from support.faulty_parser import FaultyExtractor
from support.sample_files import synthetic_programs
from support.service import MODEL_HEADER, ROWS, running_service

from unswayed.util.json_encoding import json_lines
from unswayed.workflows.synthetic import synthetic_rows

PROGRAMS = synthetic_programs(24, seed=4)
FILES = {f"{number}.exe": each for number, each in enumerate(PROGRAMS)} | {
    "a.zip": zip_of({"in/a.dll": PROGRAMS[0], "b": PROGRAMS[1], "c.txt": b"text"}),
    "large.exe": PROGRAMS[1] + bytes(9 << 20),
    "cut.exe": PROGRAMS[0][:600],
    "empty.exe": b"",
    "text.exe": b"hello",
}


@pytest.fixture(scope="module")
def service(model_file):
    with running_service(model_file, "--explain") as service:
        yield service


def test_eight_clients_get_the_verdicts_of_the_command(service, run, model_file):
    for name, content in FILES.items():
        Path(name).write_bytes(content)
    expected = run("scan", model_file, *FILES, "--json", "--explain").lines
    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(service.scan, [*FILES.values()] * 3, [*FILES] * 3))
    assert [verdict for answer in answers for verdict in answer.json()] == expected * 3
    assert {verdict["verdict"] for verdict in expected} == {"malicious", "benign", "unreadable"}
    digest = hashlib.sha256(model_file.read_bytes()).hexdigest()
    assert {answer.headers[MODEL_HEADER] for answer in answers} == {digest}


@pytest.mark.parametrize("n_rows", [0, 3, 1500])
def test_rows_get_the_verdicts_of_the_command(service, run, model_file, n_rows):
    content = b"\xef\xbb\xbf" + json_lines(synthetic_rows(n_rows, seed=5)) + b'\r\n{"features": []}'
    Path("r.jsonl").write_bytes(content)
    answer = service.scan(
        content, "r.jsonl", {"Content-Type": "Application/X-NDJSON; charset=utf-8"}
    )
    assert answer.json() == run("scan", model_file, "r.jsonl", "--json", "--explain").lines


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_sends_a_file_as_a_form_and_it_is_read_as_bytes(service):
    command = ["curl", "--noproxy", "*", "--data-binary", "@-", f"{service.url}/v1/scan?name=a.exe"]
    output = subprocess.run(command, input=FILES["large.exe"], capture_output=True).stdout
    assert json.loads(output) == service.scan(FILES["large.exe"]).json()


@pytest.mark.parametrize(
    ("content", "headers", "status", "cause"),
    [
        (b'{"features": []}\n{"features": 3}', ROWS, 400, "a.exe, row 2: Expected `array"),
        (b'{"features": []}\n' * 5000 + b"{", ROWS, 400, "row 5001"),
        (b"[" * 100_000, ROWS, 400, "nested over 100 levels"),
        (b'{"features": ["\xff"]}', ROWS, 400, "not UTF-8"),
        (b"\n", ROWS, 400, "is empty"),
        (b"\r" * 100_001, ROWS, 413, "over 100,000 lines"),
        (b"MZ", {"Content-Type": "multipart/form-data; boundary=a"}, 415, "--data-binary"),
        (b"MZ", {"Content-Encoding": "gzip"}, 415, "Content-Encoding"),
        (b"MZ", {"Connection": "Upgrade", "Upgrade": "h2c"}, 400, "Upgrade"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_request_gets_the_cause(service, content, headers, status, cause):
    answer = service.scan(content, headers=headers)
    assert answer.status_code == status
    assert cause in answer.json()["error"]
    assert MODEL_HEADER in answer.headers


def test_an_unknown_route_or_parameter_is_refused(service):
    assert service.client.get("/v1/scan").status_code == 405
    assert service.client.get("/v1/scan").headers["Allow"] == "POST"
    assert "/v1/scan" in service.client.post("/scan", content=b"a").json()["error"]
    assert service.client.post("/v1/scan?explain=1", content=b"a").status_code == 400
    assert service.scan(b"a", "a" * 1025).status_code == 400


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_a_health_check_may_use_head(service, connection):
    assert service.client.head("/healthz", headers={"Connection": connection}).status_code == 200


def test_chunks_of_any_size_arrive_in_order(service):
    random = np.random.default_rng(0)
    content = PROGRAMS[0] + random.bytes(3 << 20)
    ends = random.choice([1, 7, 900, 5000, 200_000], 100).cumsum().tolist()
    chunks = (content[start:end] for start, end in pairwise([0, *ends, None]))
    [verdict] = service.scan(filter(None, chunks)).json()
    assert verdict["sha256"] == hashlib.sha256(content).hexdigest()


def test_a_name_stays_text(service):
    name = "../\x1b[2J\r\nSet-Cookie: a\x9b\u2028&é<b>.exe"
    answer = service.scan(PROGRAMS[0], name)
    assert answer.json()[0]["id"] == name
    assert answer.text.strip().isprintable()
    assert answer.text.isascii()
    assert "Cookie" not in str(answer.headers) + service.client.get("/metrics").text
    assert service.client.post("/v1/scan?name=%ff%00").json()[0]["id"] == "\\xff\0"


def test_the_model_is_described_as_info_does(service, run, model_file):
    answer = service.client.get("/v1/model")
    info = json.loads(run("info", model_file, "--json").out)
    info["judges"].append(FaultyExtractor.description)  # The tests' service has that extractor too.
    assert answer.json() == info | {"sha256": answer.headers[MODEL_HEADER]}


def test_the_openapi_description_is_valid_and_fits_the_answers(service):
    description = service.client.get("/openapi.json").json()
    validate(description)
    answers = [service.client.get(path) for path in ("/v1/model", "/healthz")]
    answers += [service.scan(content, name) for name, content in FILES.items()]
    answers += [service.scan(b"{", headers=ROWS), service.scan(b"", headers={"Origin": "null"})]
    for answer in answers:
        operation = description["paths"][answer.url.path][answer.request.method.lower()]
        response = operation["responses"][str(answer.status_code)]
        schema = response["content"][answer.headers["Content-Type"]]["schema"]
        OAS31Validator(schema | {"components": description["components"]}).validate(answer.json())
        assert all(name in answer.headers for name in response.get("headers", ()))


def test_the_metrics_count_requests_and_verdicts(service):
    before = service.metrics()
    verdicts = [service.scan(content).json()[0] for content in (*PROGRAMS, b"")]
    service.client.get("/made-up")
    after = service.metrics()
    gained = {name: after[name] - before.get(name, 0) for name in after}
    assert gained["unswayed_requests_total /v1/scan 200"] == len(verdicts)
    assert gained["unswayed_scan_seconds_count"] == len(verdicts)
    assert gained["unswayed_requests_total other 404"] == 1
    for kind in "malicious", "benign", "unreadable":
        count = sum(verdict["verdict"] == kind for verdict in verdicts)
        assert gained[f"unswayed_verdicts_total {kind}"] == count > 0
    assert gained["unswayed_certified_verdicts_total"] == sum(v["certified"] for v in verdicts)
    assert after["unswayed_queue_requests"] == after["unswayed_queue_bytes"] == 0


def test_drift_follows_the_recent_traffic(service):
    usual = json_lines(synthetic_rows(1000, seed=6))
    odd = b'{"features": ["a", "b"]}\n' * 600
    figures = []
    for content in usual, odd, usual:
        service.scan(content, headers=ROWS)
        metrics = service.metrics()
        names = "samples", "unknown_share", "small_share", "detected"
        figures.append([metrics[f"unswayed_drift_{name}"] for name in names])
    assert figures[0] == figures[2] == pytest.approx([1000, 0, 0, 0], abs=0.03)
    assert figures[1] == pytest.approx([1000, 0.6, 0.6, 1], abs=0.03)
