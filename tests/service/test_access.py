"""Tests of who may use a service, and of the messages of one that cannot start."""

import socket
from pathlib import Path

import pytest
from support.archives import zip_of
from support.service import MODEL_HEADER, running_service

from unswayed.service.access import Access, read_token

TOKEN = "0123456789abcdef"


@pytest.fixture
def without_sockets(monkeypatch):
    """Fail the test, in place of opening a port, if the command gets that far."""
    monkeypatch.delenv("UNSWAYED_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would listen"))


@pytest.mark.usefixtures("without_sockets")
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "[::]", "", "0", "192.0.2.1"])
def test_any_address_but_loopback_needs_a_token(run, model_file, host):
    result = run("serve", model_file, "--host", host)
    assert result.status == 2
    assert "needs a bearer token" in result.err


@pytest.mark.usefixtures("without_sockets")
@pytest.mark.parametrize("token", ["", "\n", "short", f"{TOKEN} {TOKEN}", TOKEN * 200])
def test_a_weak_or_malformed_token_is_refused(run, model_file, monkeypatch, token):
    Path("token").write_text(token)
    assert "token: a token must be" in run("serve", model_file, "--token-file", "token").err
    monkeypatch.setenv("UNSWAYED_TOKEN", token)
    assert "UNSWAYED_TOKEN: a token must be" in run("serve", model_file).err


@pytest.mark.usefixtures("without_sockets")
def test_other_causes_of_not_starting_are_named(run, model_file, monkeypatch):
    Path("damaged").write_text("hello")
    assert "absent: cannot be read" in run("serve", model_file, "--token-file", "absent").err
    assert "absent: cannot be read" in run("serve", "absent").err
    assert "damaged: this is not a model file" in run("serve", "damaged").err
    assert "--timeout must be above 0" in run("serve", model_file, "--timeout", "nan").err
    monkeypatch.setattr("unswayed.util.extras.find_spec", lambda _: None)
    assert 'pip install ".[serve]"' in run("serve", model_file).err


def test_a_port_in_use_is_named(run, model_file):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run("serve", model_file, "--port", port)
    assert result.status == 2
    assert f"Port {port} of 127.0.0.1 is in use" in result.err


def test_a_token_file_is_read_as_an_editor_saves_it(tmp_path):
    (tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    assert read_token(tmp_path / "token") == TOKEN.encode()


def test_with_a_token_only_its_holder_learns_anything(model_file):
    with running_service(model_file, environment={"UNSWAYED_TOKEN": TOKEN}) as service:
        wrong = [
            None,
            "Bearer",
            f"Bearer {TOKEN}0",
            f"Bearer {TOKEN[:-1]}",
            f"Basic {TOKEN}",
            TOKEN,
        ]
        for value in wrong:
            headers = {"Authorization": value} if value else {}
            answers = [service.scan(b"MZ" * 100_000, headers=headers)]
            for path in "/v1/model", "/metrics", "/openapi.json", "/made-up":
                answers.append(service.client.get(path, headers=headers))
            for answer in answers:
                assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
                assert MODEL_HEADER not in answer.headers
        health = service.client.get("/healthz")
        assert (health.status_code, MODEL_HEADER in health.headers) == (200, False)

        allowed = {"Authorization": f"bearer {TOKEN}", "Host": "scanner.example"}
        assert service.scan(zip_of({"a.txt": b"a"}), "a.zip", allowed).json() == []
        [parser] = service.children()
        assert "UNSWAYED_TOKEN" not in parser.environ()


@pytest.mark.parametrize(
    ("headers", "is_allowed"),
    [
        ({b"host": b"127.0.0.1:8420"}, True),
        ({b"host": b"[::1]:8420"}, True),
        ({b"host": b"LocalHost"}, True),
        ({b"host": b"localhost:8420", b"sec-fetch-site": b"none"}, True),
        ({b"host": b"rebound.example:8420"}, False),
        ({b"host": b"localhost.example"}, False),
        ({b"host": b"127.0.0.1.example"}, False),
        ({b"host": b"localhost:1@example"}, False),
        ({b"host": b"0.0.0.0:8420"}, False),
        ({b"host": b"localhost", b"origin": b"null"}, False),
        ({b"host": b"localhost", b"origin": b"http://localhost:3000"}, False),
        ({b"host": b"localhost", b"sec-fetch-site": b"cross-site"}, False),
    ],
)
def test_without_a_token_web_pages_are_refused(headers, is_allowed):
    assert (Access(None, "127.0.0.1").refusal(headers) is None) == is_allowed
