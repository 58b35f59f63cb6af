"""The service's OpenAPI description. Its schemas come from the classes that the answers encode."""

from importlib.metadata import version
from typing import Any

import msgspec

from unswayed.data.parsing.records import EXAMPLE_ROW
from unswayed.results.detection import Verdict
from unswayed.service.model import ModelDescription
from unswayed.service.responses import JSON, MODEL_HEADER, ROW_TYPES, Problem
from unswayed.service.settings import MAX_NAME_LENGTH, MAX_ROWS_PER_REQUEST

_SCAN_PROBLEMS = {
    400: "A row or the name is invalid. No verdict is given.",
    408: "The body did not arrive in time.",
    413: f"The body is too large, or has over {MAX_ROWS_PER_REQUEST:,} rows.",
    415: "The body is a form upload, or has a content encoding.",
    503: "The service is busy, or ran out of time. Try again later.",
}
_MODEL_HEADERS = {
    MODEL_HEADER: {
        "description": "The SHA-256 digest of the model file that answered.",
        "required": True,
        "schema": {"type": "string", "pattern": "^[0-9a-f]{64}$"},
    }
}
_RETRY_HEADERS = {
    "Retry-After": {
        "description": "The seconds to wait.",
        "required": True,
        "schema": {"type": "integer"},
    }
}
_NAME_PARAMETER = {
    "name": "name",
    "in": "query",
    "description": "The file's name, which is its verdict's `id`. Rows without an id get this name "
    "and their line number.",
    "schema": {"type": "string", "maxLength": MAX_NAME_LENGTH, "default": "input"},
}
_SCAN_BODY = {
    "description": f"One file's bytes, or rows in JSON Lines if the type says so. {EXAMPLE_ROW}",
    "content": {
        content_type: {"schema": {"type": "string", "format": "binary"}}
        for content_type in ("application/octet-stream", ROW_TYPES[0])
    },
}


def openapi_description(*, needs_token: bool) -> dict[str, Any]:
    """Return the description of all routes, as OpenAPI 3.1."""
    (verdicts, model, problem), schemas = msgspec.json.schema_components(
        [list[Verdict], ModelDescription, Problem], ref_template="#/components/schemas/{name}"
    )
    denied = {401: "The token is missing or wrong."}
    if not needs_token:
        denied = {403: "The request comes from a web page, or names another host."}

    def operation(
        name: str, summary: str, content: dict[str, Any], problems: dict[int, str]
    ) -> dict[str, Any]:
        responses = {"200": {"description": summary, "headers": _MODEL_HEADERS, "content": content}}
        for status, description in problems.items():
            responses[str(status)] = {
                "description": description,
                "headers": _RETRY_HEADERS if status == 503 else {},
                "content": {JSON: {"schema": problem}},
            }
        return {"operationId": name, "summary": summary, "responses": responses}

    scan = operation(
        "scan",
        "A verdict for each row, or for the file and each sample inside it.",
        {JSON: {"schema": verdicts}},
        denied | _SCAN_PROBLEMS,
    )
    scan |= {"parameters": [_NAME_PARAMETER], "requestBody": _SCAN_BODY}
    health = operation(
        "health", "The service is running.", {JSON: {"schema": {"type": "object"}}}, {}
    )
    health["security"] = []
    del health["responses"]["200"]["headers"]
    text = {"text/plain": {"schema": {"type": "string"}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Unswayed", "version": version("unswayed")},
        "security": [{"token": []}] if needs_token else [],
        "paths": {
            "/v1/scan": {"post": scan},
            "/v1/model": {
                "get": operation("model", "The model in use.", {JSON: {"schema": model}}, denied)
            },
            "/healthz": {"get": health},
            "/metrics": {"get": operation("metrics", "Figures for Prometheus.", text, denied)},
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
