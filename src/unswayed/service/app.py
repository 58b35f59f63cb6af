"""The routes of the service, as a Starlette application."""

import asyncio
import time
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unswayed.errors import UnswayedError
from unswayed.service import metrics
from unswayed.service.access import Access
from unswayed.service.capacity import Admission, Capacity
from unswayed.service.model import ServedModel
from unswayed.service.openapi import openapi_description
from unswayed.service.responses import JSON, MODEL_HEADER, ROW_TYPES, RefusalError
from unswayed.service.settings import MAX_NAME_LENGTH, Settings
from unswayed.service.workers import Job, Workers
from unswayed.util.json_encoding import compact_json
from unswayed.util.progress import print_to_stderr

_HEALTH_PATH = "/healthz"
_MODEL_HEADER_NAME = MODEL_HEADER.lower().encode()
_JSON_HEADER = b"content-type", JSON.encode()
_ANSWER_BLOCK_BYTES = 1 << 18
# With more verdicts, or more bytes of rows, encoding the answer could hold up the event loop.
_MAX_QUICK_VERDICTS = 100
_MAX_QUICK_BYTES = 1 << 16


class Service:
    """The application, with the state that its requests share.

    Assign to `model` to replace the model. Each request uses the one that it finds there once its
    body has arrived, and reports that model's digest.
    """

    def __init__(
        self, settings: Settings, model: ServedModel, workers: Workers, token: bytes | None
    ) -> None:
        self.model = model
        self._workers = workers
        self._access = Access(token, settings.host)
        self._capacity = Capacity(settings)
        self.metrics = metrics.Metrics(lambda: self.model, self._capacity)
        description = compact_json(openapi_description(needs_token=token is not None))
        routes = [
            Route("/v1/scan", _Endpoint(self._scan), methods=["POST"]),
            Route("/v1/model", self._describe_model),
            Route(_HEALTH_PATH, Response(b'{"status":"ok"}\n', media_type=JSON), methods=["GET"]),
            Route("/metrics", self._render_metrics),
            Route("/openapi.json", Response(description, media_type=JSON), methods=["GET"]),
        ]
        self._paths = {route.path for route in routes}
        self.app = Starlette(
            routes=routes,
            middleware=[Middleware(self._guarded)],
            exception_handlers={HTTPException: self._refuse_route},
        )
        self.app.router.redirect_slashes = False

    def _guarded(self, app: ASGIApp) -> ASGIApp:
        """Wrap the routes in what all of them need: access, errors, the digest and the count."""

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            headers = scope["header_values"] = dict(scope["headers"])
            refusal = self._access.refusal(headers)
            route = scope["path"] if scope["path"] in self._paths else "other"
            is_allowed = refusal is None
            has_answered = False

            async def answer(message: Message) -> None:
                nonlocal has_answered
                if not has_answered:
                    has_answered = True
                    self.metrics.count_request(route, message["status"])
                    if is_allowed:
                        digest = scope.get("model", self.model).sha256.encode()
                        message["headers"] = [*message["headers"], (_MODEL_HEADER_NAME, digest)]
                await send(message)

            if is_allowed or route == _HEALTH_PATH:
                refusal = await _refusal_of(app(scope, receive, answer))
            if refusal and not has_answered:
                # Once a request has a model, its whole body has been received.
                is_body_unread = "model" not in scope and _has_body(headers)
                await refusal.response(is_body_unread=is_body_unread)(scope, receive, answer)

        return guarded

    async def _scan(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()
        headers = scope["header_values"]
        name = _name(scope["query_string"])
        holds_rows = _holds_rows(headers)
        with Admission(self._capacity) as admission:
            declared_bytes = int(headers.get(b"content-length", 0))
            body = await admission.receive_body(scope, receive, declared_bytes)
            model = scope["model"] = self.model
            verdicts = await self._workers.scan(Job(model, body, name, holds_rows))
            self.metrics.count_scan(verdicts, time.perf_counter() - start)
            if len(verdicts) > _MAX_QUICK_VERDICTS or (holds_rows and len(body) > _MAX_QUICK_BYTES):
                content = await asyncio.to_thread(compact_json, verdicts)
            else:
                content = compact_json(verdicts)
            await _send_json(send, content + b"\n")

    async def _describe_model(self, request: Request) -> Response:
        return Response(self.model.description, media_type=JSON)

    async def _render_metrics(self, request: Request) -> Response:
        text = await asyncio.to_thread(self.metrics.render)
        return Response(text, media_type=metrics.CONTENT_TYPE)

    async def _refuse_route(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        advice = "The routes are POST /v1/scan, and GET /v1/model, /healthz, /metrics and "
        refusal = RefusalError(
            error.status_code, f"{error.detail}. {advice}/openapi.json.", error.headers
        )
        return refusal.response(is_body_unread=_has_body(request.scope["header_values"]))


def log(message: str) -> None:
    """Write one line to standard error. The service goes on even if nothing reads that any more."""
    with suppress(OSError):
        print_to_stderr(message)


class _Endpoint:
    """Makes Starlette call a function with the ASGI arguments, as it does any other object."""

    def __init__(self, function: ASGIApp) -> None:
        self._function = function

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return self._function(scope, receive, send)


async def _refusal_of(handling: Awaitable[None]) -> RefusalError | None:
    """Handle a request, and return the refusal that it ends with, if any."""
    try:
        await handling
    except RefusalError as refusal:
        # A copy has no traceback, which would keep the body in memory.
        return RefusalError(refusal.status, str(refusal), refusal.headers)
    except UnswayedError as error:
        return RefusalError(400, str(error))
    except ClientDisconnect:
        pass
    except Exception as error:
        log(f"error: A request failed: {error!r:.500}")
        return RefusalError(500, "The service failed on this request. Its log has the cause.")
    return None


async def _send_json(send: Send, content: bytes) -> None:
    """Send an answer no faster than the client reads it, so that it stays within the queue."""
    headers = [_JSON_HEADER, (b"content-length", b"%d" % len(content))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for start in range(0, len(content), _ANSWER_BLOCK_BYTES):
        end = start + _ANSWER_BLOCK_BYTES
        block = content[start:end]
        await send({"type": "http.response.body", "body": block, "more_body": end < len(content)})


def _has_body(headers: Mapping[bytes, bytes]) -> bool:
    return headers.get(b"content-length", b"0") != b"0" or b"transfer-encoding" in headers


def _name(query: bytes) -> str:
    """Return the name that a query gives. Any other parameter is refused."""
    parameters = dict(parse_qsl(query.decode(errors="backslashreplace"), errors="backslashreplace"))
    name = parameters.pop("name", "input")
    if parameters:
        raise RefusalError(400, "The only parameter is `name`. In a name, write & as %26.")
    if len(name) > MAX_NAME_LENGTH:
        raise RefusalError(400, f"The name has over {MAX_NAME_LENGTH:,} characters. Shorten it.")
    return name


def _holds_rows(headers: Mapping[bytes, bytes]) -> bool:
    """Return whether a body is rows, and not a file. Refuse one that would not arrive as it is.

    Any other content type means a file, since `curl --data-binary` calls its bytes a form.
    """
    content_type = headers.get(b"content-type", b"").decode("latin-1").partition(";")[0]
    content_type = content_type.strip().lower()
    if content_type == "multipart/form-data":
        raise RefusalError(
            415, "Send the file itself as the body, as `curl --data-binary @FILE` does, not a form."
        )
    if headers.get(b"content-encoding", b"identity").lower() != b"identity":
        raise RefusalError(415, "Send the body without a Content-Encoding.")
    if b"upgrade" in headers and b"upgrade" in headers.get(b"connection", b"").lower():
        # The HTTP parser drops the body of such a request.
        raise RefusalError(400, "The service speaks only HTTP/1.1. Leave out the Upgrade header.")
    return content_type in ROW_TYPES
