"""The OpenAPI document of the model that is being served, and a page that shows it and loads nothing else."""

import base64
import hashlib
import json
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from ctrflow.data.schema import Column
from ctrflow.serving.columns import input_columns, what_it_takes
from ctrflow.serving.messages import Request, Response, json_response
from ctrflow.serving.options import MAX_BODY_BYTES, MAX_ROWS
from ctrflow.serving.service import Service

Json = dict[str, Any]

JSON_TYPES = {
    "text": ["string", "integer", "boolean"],
    "number": ["number", "string"],
    "time": ["string", "number"],
    "list": ["array", "string"],
}
REFUSALS = {
    "400": "The body is not JSON.",
    "401": "The token is missing or wrong.",
    "403": "The request came from another site's page, or by a name that is not loopback's.",
    "413": f"Over {MAX_ROWS:,} rows or {MAX_BODY_BYTES >> 20} MiB.",
    "415": "The body's type is not application/json.",
    "422": "A column is absent, or a cell can't be read. The error names it.",
    "503": "The server is overloaded.",
}
OTHER_PATHS = {
    "/health": "The version being served, and any problem with a newer one.",
    "/ready": "200 once a model is loaded.",
    "/metrics": "Prometheus metrics of all workers, drift among them.",
    "/v2/models/{name}": "The model's tensors in the Open Inference Protocol. POST them to its /infer.",
}


def _named(schema: str) -> Json:
    return {"$ref": f"#/components/schemas/{schema}"}


def _list_of(items: Json, description: str) -> Json:
    return {"type": "array", "items": items, "description": description}


def _body(schema: str, description: str) -> Json:
    return {"description": description, "content": {"application/json": {"schema": _named(schema)}}}


def _cell_schema(column: Column, is_needed: bool) -> Json:
    source = "Needed, in the context or the rows." if is_needed else "Optional: the model looks it up."
    schema: Json = {
        "type": [*JSON_TYPES.get(column.type, ["array", "string"]), "null"],
        "description": f"{source} Takes {what_it_takes(column)}.",
    }
    if "array" in schema["type"]:
        schema["items"] = {"type": ["string", "number", "null"]}
    return schema


def _schemas(service: Service) -> Json:
    scorer = service.model.scorer
    cells = {column.name: _cell_schema(column, column.name in scorer.columns) for column in input_columns(scorer)}
    by_row = _list_of(_named("Columns"), "A record for each candidate.") | {"maxItems": MAX_ROWS}
    by_column = {"type": "object", "additionalProperties": {"type": "array", "items": {}, "maxItems": MAX_ROWS}}
    request = {
        "context": _named("Columns") | {"description": "The columns that all rows share."},
        "rows": {"oneOf": [by_row, by_column], "description": "A record for each row, or a list for each column."},
        "top": {"type": "integer", "minimum": 1, "description": "Return only this many rows, the best first."},
    }
    answer = {
        "probability": _list_of({"type": "number"}, "One for each row in order, or for each of the top rows."),
        **{name: _list_of({"type": "number"}, "The same, for this label.") for name in scorer.outputs[1:]},
        "version": {"type": ["integer", "string"], "description": "The registry's number, or else the bundle's id."},
        "index": _list_of({"type": "integer"}, "With top: each probability's row, counted from 0."),
        "impression_id": _list_of({"type": "string"}, "With --log: the key to record a click under."),
    }
    refusal = {"error": {"type": "string"}, "row": {"type": "integer"}, "column": {"type": "string"}}
    return {
        "Columns": {"type": "object", "properties": cells},
        "Request": {"type": "object", "properties": request, "required": ["rows"], "additionalProperties": False},
        "Answer": {"type": "object", "properties": answer, "required": [*scorer.outputs, "version"]},
        "Refusal": {"type": "object", "properties": refusal, "required": ["error"]},
    }


def _example(service: Service) -> Json:
    return {"context": {}, "rows": [dict.fromkeys(service.model.scorer.columns)]}


def _document(service: Service) -> Json:
    request_body: Json = _body("Request", "The candidates.") | {"required": True}
    request_body["content"]["application/json"]["example"] = _example(service)
    refusals = {status: _body("Refusal", meaning) for status, meaning in REFUSALS.items()}
    score = {
        "operationId": "score",
        "summary": "The click probability of each row.",
        "requestBody": request_body,
        "responses": {"200": _body("Answer", "The scores.")} | refusals,
    }
    paths: Json = {"/score": {"post": score}}
    for path, summary in OTHER_PATHS.items():
        operation = {"summary": summary, "responses": {"200": {"description": summary}}}
        paths[path.format(name=service.options.name)] = {"get": operation}
    document: Json = {
        "openapi": "3.1.0",
        "info": {"title": service.options.name, "version": str(service.model.publication.version)},
        "paths": paths,
        "components": {"schemas": _schemas(service)},
    }
    if service.options.token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    return document


def document(service: Service, request: Request) -> Response:
    return json_response(_document(service))


def _table_rows(meanings: dict[str, str]) -> str:
    return "\n".join(f"<tr><th>{escape(name)}<td>{escape(meaning)}" for name, meaning in meanings.items())


def _properties(schema: Json) -> str:
    return _table_rows({name: field["description"] for name, field in schema["properties"].items()})


def page(service: Service, request: Request) -> Response:
    described = _document(service)
    schemas = described["components"]["schemas"]
    script = (files("ctrflow.serving") / "page.js").read_text()
    html = Template((files("ctrflow.serving") / "page.html").read_text()).substitute(
        title=escape(f"{service.options.name}, version {service.model.publication.version}"),
        request=_properties(schemas["Request"]),
        columns=_properties(schemas["Columns"]),
        answer=_properties(schemas["Answer"]),
        refusals=_table_rows(REFUSALS),
        paths=_table_rows({path: item["get"]["summary"] for path, item in described["paths"].items() if "get" in item}),
        example=escape(json.dumps(_example(service), indent=1, ensure_ascii=False)),
        token_state="" if service.options.token else "hidden",
        script=script,
    )
    # The browser is told to run this one script, and to call no other server.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; connect-src 'self'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    headers = ((b"content-security-policy", policy.encode()),)
    return Response(html.encode(), content_type=b"text/html; charset=utf-8", headers=headers)
