"""Tests of reloading a running service's model, and of stopping it."""

import hashlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.archives import zip_of
from support.faulty_parser import MAGIC
from support.paths import RELEASED
from support.platforms import on_posix
from support.sample_files import synthetic_programs
from support.service import MODEL_HEADER, read_answer, running_service, wait_until
from support.signing import authority, identity, sign

from unswayed import Scanner

pytestmark = on_posix

[PROGRAM] = synthetic_programs(1, seed=4)
ARCHIVE = zip_of({"a.exe": PROGRAM})


def test_each_answer_during_reloads_is_that_of_the_model_which_it_names(model_file, tmp_path):
    files = [model_file, RELEASED / "models" / "9-certified.unswayed"]
    digests = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    scores = [Scanner(file).scan_bytes(PROGRAM)[0].score for file in files]
    assert scores[0] != scores[1]
    path = tmp_path / "m.unswayed"
    path.write_bytes(model_file.read_bytes())
    is_done = threading.Event()
    seen = set()

    def keep_asking(content):
        while not is_done.is_set():
            answer = service.scan(content, "a")
            seen.add((answer.headers[MODEL_HEADER], answer.json()[0]["score"]))

    def reload(content):
        path.write_bytes(content)
        service.process.send_signal(signal.SIGHUP)
        return service.log_line()

    with running_service(path, "--jobs", 1) as service, ThreadPoolExecutor(4) as clients:
        asking = [clients.submit(keep_asking, each) for each in [PROGRAM, ARCHIVE] * 2]
        try:
            for number in 1, 0, 1:
                assert digests[number] in reload(files[number].read_bytes())
                assert service.scan(PROGRAM).headers[MODEL_HEADER] == digests[number]
            for content in b"", model_file.read_bytes()[:-50]:
                assert f"The model {digests[1]} stays in use" in reload(content)
                assert service.scan(PROGRAM).json()[0]["score"] == scores[1]
        finally:
            is_done.set()
        for each in asking:
            each.result()
        metrics = service.metrics()
    assert seen == set(zip(digests, scores, strict=True))
    assert metrics["unswayed_reloads_total loaded"] == 3
    assert metrics["unswayed_reloads_total refused"] == 2
    assert metrics[f"unswayed_model_info {digests[1]}"] == 1


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_stopping_answers_what_has_begun_and_leaves_no_child(model_file, name):
    with running_service(model_file) as service:
        expected = service.scan(ARCHIVE, "input").json()
        children = service.children()
        connection = service.begin_scan(f"Content-Length: {len(ARCHIVE)}", ARCHIVE[:10])
        service.wait_for_metric("unswayed_queue_bytes", 10)
        process = psutil.Process(service.process.pid)
        for each in process, *children:  # as a supervisor may signal all of them
            each.send_signal(signal.Signals[name])
        wait_until(lambda: all(each.status != "LISTEN" for each in process.net_connections()))
        connection.sendall(ARCHIVE[10:])
        assert read_answer(connection) == (200, expected)
        assert service.process.wait() == 0
        assert service.process.stderr.read() == "Stopped.\n"
    assert children
    assert not any(child.is_running() for child in children)


def test_a_reload_also_ends_the_trust_in_a_signer(model_file, tmp_path):
    vendor, other = (identity(name, authority("Root")) for name in ("Vendor", "Other"))
    signed = sign(synthetic_programs(2, seed=4)[1], vendor)
    trusted = tmp_path / "trusted.pem"
    trusted.write_text(vendor.pem)
    with running_service(model_file, "--trusted-signers", trusted) as service:
        assert service.scan(signed).json()[0]["verdict"] == "benign"
        trusted.write_text(other.pem)
        service.process.send_signal(signal.SIGHUP)
        assert service.log_line().startswith("Reloaded")
        assert service.scan(signed).json()[0]["verdict"] == "malicious"


def test_a_second_interrupt_stops_at_once(model_file):
    with running_service(model_file) as service:
        service.scan(ARCHIVE)
        [child] = service.children()
        process = psutil.Process(service.process.pid)
        with service.begin_scan(f"Content-Length: {len(MAGIC) + 4}", MAGIC + b"hang") as connection:
            service.wait_for_metric("unswayed_queue_requests", 1)
            process.send_signal(signal.SIGINT)
            wait_until(lambda: all(each.status != "LISTEN" for each in process.net_connections()))
            process.send_signal(signal.SIGINT)
            assert service.process.wait() == 130
            assert b"verdict" not in connection.recv(1000)
        assert "Traceback" not in service.process.stderr.read()
    assert not child.is_running()
