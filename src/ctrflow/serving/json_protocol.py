"""POST /score."""

from typing import Annotated, Any

import msgspec

from ctrflow.serving.candidates import Candidates, Record, Rows, by_column
from ctrflow.serving.messages import Request, Response, decode, json_response
from ctrflow.serving.service import Service

FORM = '{"context": {column: value}, "rows": [{column: value}], "top": k}, of which only "rows" is needed'


class ScoreRequest(msgspec.Struct, forbid_unknown_fields=True):
    rows: Rows
    context: Record | None = None
    top: Annotated[int, msgspec.Meta(ge=1)] | None = None


_DECODER = msgspec.json.Decoder(ScoreRequest)


def score(service: Service, request: Request) -> Response:
    asked = decode(request.body, _DECODER, FORM)
    answer = service.score(Candidates(by_column(asked.rows), asked.context or {}), asked.top)
    body: dict[str, Any] = {name: scores.tolist() for name, scores in answer.scores.items()}
    body["version"] = answer.version
    if answer.index is not None:
        body["index"] = answer.index.tolist()
    if answer.impression_id is not None:
        body["impression_id"] = answer.impression_id
    return json_response(body)
