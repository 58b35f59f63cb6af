"""Running the service: its port, uvicorn, and the signals that reload and stop it."""

import asyncio
import errno
import logging
import signal
import socket
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, cast

import uvicorn

from unswayed.errors import UnswayedError, UnswayedWarning
from unswayed.service.access import check_address, read_token
from unswayed.service.app import Service, log
from unswayed.service.connections import LimitedConnection
from unswayed.service.model import ServedModel
from unswayed.service.settings import Settings
from unswayed.service.workers import Workers
from unswayed.util.text import quote

_POLL_SECONDS = 0.1


def serve(settings: Settings) -> None:
    """Serve a model until SIGTERM or Ctrl-C, and then finish the requests that have begun."""
    token = read_token(settings.token_file)
    family, address = _resolve(settings.host, settings.port)
    check_address(address[0], token)
    with ExitStack() as stack:
        reload_requests = stack.enter_context(_noting_sighup())
        model = ServedModel.load(settings)
        listener = stack.enter_context(_listen(family, address))
        workers = stack.enter_context(closing(Workers(settings)))
        # Warnings about a request's rows would fill the log, and Python remembers each of them.
        stack.enter_context(warnings.catch_warnings(action="ignore", category=UnswayedWarning))
        server = _Server(settings, Service(settings, model, workers, token), reload_requests)
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        server.greeting = f"Serving {settings.model} (SHA-256 {model.sha256}) at {url}"
        del model  # A reload must be able to free it.
        server.run([listener])
    log("Stopped.")


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """Return the one address to listen on, which is IPv4 if the name has both kinds."""
    try:
        found = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UnswayedError(
            f"The host {quote(host)} is not known. Give an address of this machine, such as "
            "127.0.0.1, and give the port with --port."
        ) from error
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, address


def _listen(family: socket.AddressFamily, address: Any) -> socket.socket:
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        host, port = address[:2]
        if error.errno == errno.EADDRINUSE:
            raise UnswayedError(
                f"Port {port} of {host} is in use. Stop the program that has it, or choose another "
                "with --port."
            ) from error
        cause = str(error.strerror).partition(" (")[0]
        raise UnswayedError(
            f"Port {port} of {host} cannot be opened: {cause}. Check --host and --port."
        ) from error
    # Connections inherit this. Without it, an answer in two parts can be held back for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


@contextmanager
def _noting_sighup() -> Iterator[list[int]]:
    """Yield a list that gains an item at each SIGHUP. Windows has no such signal."""
    received: list[int] = []
    with ExitStack() as stack:
        if hasattr(signal, "SIGHUP"):
            previous = signal.signal(signal.SIGHUP, lambda number, _: received.append(number))
            stack.callback(signal.signal, signal.SIGHUP, previous)
        yield received


class _Server(uvicorn.Server):
    """uvicorn's server, which also reloads the model and drops connections that are overdue."""

    def __init__(self, settings: Settings, service: Service, reload_requests: list[int]) -> None:
        super().__init__(
            uvicorn.Config(
                service.app,
                http=cast(Any, partial(LimitedConnection, settings=settings)),
                # uvloop holds the interpreter's lock while it sends, which stalls the workers.
                loop="asyncio",
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="error",
                access_log=False,
                proxy_headers=False,
                server_header=False,
            )
        )
        self.greeting = ""
        self._settings = settings
        self._service = service
        self._reload_requests = reload_requests

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        tasks = [asyncio.create_task(self._reload()), asyncio.create_task(self._drop_overdue())]
        try:
            await super().serve(sockets)
        finally:
            for task in tasks:
                task.cancel()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        log(self.greeting)

    def handle_exit(self, sig: int, frame: object) -> None:
        """Begin to stop. Unlike uvicorn, do not raise the signal again, so that the status is 0."""
        if self.should_exit and sig == signal.SIGINT:
            # uvicorn would print a traceback for each request that is cut off.
            logging.getLogger("uvicorn.error").disabled = True
            raise KeyboardInterrupt
        self.should_exit = True

    async def _drop_overdue(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            now = time.monotonic()
            for connection in list(self.server_state.connections):
                cast(LimitedConnection, connection).drop_if_overdue(now)

    async def _reload(self) -> None:
        """Load the model after each SIGHUP. The old one answers meanwhile, and if that fails."""
        service = self._service
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._reload_requests:
                continue
            self._reload_requests.clear()
            try:
                service.model = await asyncio.to_thread(ServedModel.load, self._settings)
            except Exception as error:
                service.metrics.refused_reloads.inc()
                cause = error if isinstance(error, UnswayedError) else f"{error!r}."
                log(f"error: {cause} The model {service.model.sha256} stays in use.")
            else:
                service.metrics.loaded_reloads.inc()
                log(f"Reloaded {self._settings.model} (SHA-256 {service.model.sha256})")
