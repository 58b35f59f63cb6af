"""The flags and help of `unswayed serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from unswayed.cli import shared
from unswayed.cli.help_format import Heading
from unswayed.errors import UnswayedError

EXAMPLES = """
unswayed serve m.unswayed
unswayed serve m.unswayed --host 0.0.0.0 --token-file token.txt
"""

_PACKAGES = "starlette", "uvicorn", "httptools", "prometheus_client"
_MAX_TIMEOUT_SECONDS = 86_400


def serve(
    model: shared.Model,
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS",
            help="The address to listen on. Any but a loopback address needs a token.",
            rich_help_panel=Heading.CONNECTIONS,
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int,
        Option(
            min=0,
            max=65535,
            metavar="N",
            help="The port to listen on. Give 0 for any free port.",
            rich_help_panel=Heading.CONNECTIONS,
        ),
    ] = 8420,
    token_file: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A file with the bearer token that clients must send. Without this option, the "
            "token is that of the environment variable UNSWAYED_TOKEN, if it is set.",
            rich_help_panel=Heading.CONNECTIONS,
        ),
    ] = None,
    max_body: Annotated[
        int,
        Option(
            min=1,
            max=16384,
            metavar="MIB",
            help="The size of the largest request, in MiB. A larger one gets the status 413.",
            rich_help_panel=Heading.REQUESTS,
        ),
    ] = 64,
    max_queue: Annotated[
        int,
        Option(
            min=1,
            metavar="N",
            help="How many requests may wait or be scanned at once. More get the status 503.",
            rich_help_panel=Heading.REQUESTS,
        ),
    ] = 64,
    timeout: Annotated[
        float,
        Option(
            metavar="SECONDS",
            help="How long a request may take to arrive, how long it may wait, and how long its "
            "scan may take. A file whose parser takes longer is unreadable.",
            rich_help_panel=Heading.REQUESTS,
        ),
    ] = 30,
    explain: shared.Explain = False,
    trusted_signers: shared.TrustedSigners = None,
    text_column: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The key under which each row holds a text, such as a message, to be read as "
            "words. It does not affect files.",
            rich_help_panel=Heading.DATA,
        ),
    ] = None,
    jobs: shared.Jobs = None,
) -> None:
    """Answer requests for verdicts over HTTP.

    POST a file's bytes to /v1/scan?name=a.exe, or rows as application/x-ndjson. The answer is a
    JSON list of the verdicts that `scan --json` would give. GET /v1/model describes the model,
    /healthz and /metrics are for monitoring, and /openapi.json describes all of these.

    SIGHUP loads the model file again, and keeps the old model if the new one is refused. SIGTERM
    stops the service once it has answered the requests that have begun.
    """
    from unswayed.util.cluster import available_cpu_count
    from unswayed.util.extras import require_extra

    if not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
        raise UnswayedError(f"--timeout must be above 0, and at most {_MAX_TIMEOUT_SECONDS:,}.")
    for package in _PACKAGES:
        require_extra(package, "HTTP services", "serve")
    from unswayed.service.server import serve
    from unswayed.service.settings import Settings

    serve(
        Settings(
            model=model,
            host=host,
            port=port,
            token_file=token_file,
            max_body_bytes=max_body << 20,
            max_queue=max_queue,
            timeout=timeout,
            jobs=jobs or available_cpu_count(),
            explain=explain,
            text_column=text_column or None,
            trusted_signers=trusted_signers,
        )
    )
