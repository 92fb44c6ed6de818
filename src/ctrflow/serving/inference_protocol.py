"""The Open Inference Protocol (KServe V2) over HTTP. Each column is one input tensor."""

from typing import Annotated, Any

import msgspec
import numpy as np

from ctrflow import __version__
from ctrflow.data.names import plain_name
from ctrflow.data.schema import Column
from ctrflow.layout import Array
from ctrflow.serving.candidates import Candidates, Cell, Record
from ctrflow.serving.columns import input_columns
from ctrflow.serving.messages import Refusal, Request, Response, decode, json_response
from ctrflow.serving.service import Service
from ctrflow.serving.tensors import SHORT_FLOATS, Input, read_cells, to_binary

# With binary tensors, this header gives the length of the JSON that they follow.
JSON_LENGTH = b"inference-header-content-length"
FORM = '{"inputs": [{"name": column, "shape": [rows], "datatype": "BYTES", "data": [values]}]}'
OUTPUT_TYPES = {"index": "INT64", "impression_id": "BYTES"}
SCORE_TYPE = "FP32"


class OutputParameters(msgspec.Struct):
    binary_data: bool | None = None


class Output(msgspec.Struct):
    name: str
    parameters: OutputParameters = msgspec.field(default_factory=OutputParameters)


class Parameters(msgspec.Struct):
    binary_data_output: bool = False
    top: Annotated[int, msgspec.Meta(ge=1)] | None = None


class InferRequest(msgspec.Struct):
    inputs: list[Input]
    outputs: list[Output] | None = None
    parameters: Parameters | None = None
    id: str | None = None


_DECODER = msgspec.json.Decoder(InferRequest)


def split_path(path: str) -> tuple[str, str | None, str]:
    """/v2/models/NAME[/versions/VERSION][/ACTION] -> the name, the version and the action."""
    name, *rest = path.removeprefix("/v2/models/").split("/")
    if len(rest) >= 2 and rest[0] == "versions":
        return name, rest[1], "/".join(rest[2:])
    return name, None, "/".join(rest)


def _check_model(service: Service, request: Request) -> None:
    name, version, _ = split_path(request.path)
    if name != service.options.name:
        raise Refusal(404, f"The model here is called '{service.options.name}'. Ask for that, or serve with --name.")
    served = str(service.model.publication.version)
    if version not in (None, served):
        raise Refusal(404, f"Only version {served} is being served. Name no version, to follow the champion.")


def server_metadata(service: Service, request: Request) -> Response:
    return json_response({"name": "ctrflow", "version": __version__, "extensions": ["binary_tensor_data"]})


def model_ready(service: Service, request: Request) -> Response:
    _check_model(service, request)
    return json_response({"name": service.options.name, "ready": True})


def model_metadata(service: Service, request: Request) -> Response:
    _check_model(service, request)
    scorer = service.model.scorer
    inputs = [_tensor_of(column) for column in input_columns(scorer) if column.name in scorer.columns]
    outputs = [
        {"name": name, "datatype": OUTPUT_TYPES.get(name, SCORE_TYPE), "shape": [-1]}
        for name in _usual_outputs(service)
    ]
    metadata = {
        "name": service.options.name,
        "versions": [str(service.model.publication.version)],
        "platform": "ctrflow",
        "inputs": inputs,
        "outputs": outputs,
    }
    return json_response(metadata)


def _tensor_of(column: Column) -> dict[str, Any]:
    if column.length:
        return {"name": column.name, "datatype": "FP32", "shape": [-1, column.length]}
    return {"name": column.name, "datatype": "FP64" if column.type == "number" else "BYTES", "shape": [-1]}


def _usual_outputs(service: Service) -> list[str]:
    scores = service.model.scorer.outputs
    return [*scores, "impression_id"] if service.log else [*scores]


def infer(service: Service, request: Request) -> Response:
    _check_model(service, request)
    json_length = request.headers.get(JSON_LENGTH, b"%d" % len(request.body))
    if not json_length.isdigit() or len(json_length) > 12:
        raise Refusal(400, "Inference-Header-Content-Length must be the number of bytes of the body's JSON.")
    asked = decode(request.body[: int(json_length)], _DECODER, FORM)
    parameters = asked.parameters or Parameters()

    offered = _usual_outputs(service)
    if parameters.top:
        offered.append("index")
    outputs = asked.outputs or [Output(name) for name in offered]
    for output in outputs:
        if output.name not in offered:
            raise Refusal(422, f"There is no output '{output.name[:60]}'. Ask for {' or '.join(offered)}.")

    answer = service.score(_candidates(service, asked.inputs, request.body[int(json_length) :]), parameters.top)
    values = dict(answer.scores)
    if answer.index is not None:
        values["index"] = answer.index
    if answer.impression_id is not None:
        values["impression_id"] = np.array(answer.impression_id, object)
    head: dict[str, Any] = {"model_name": service.options.name, "model_version": str(answer.version)}
    if asked.id is not None:
        head["id"] = asked.id
    return _response(head, outputs, values, parameters.binary_data_output)


def _candidates(service: Service, inputs: list[Input], binary: bytes) -> Candidates:
    """Beside longer tensors, one of a single row is the context."""
    columns: dict[str, list[Cell]] = {}
    start = 0
    for tensor in inputs:
        if tensor.name in columns:
            raise tensor.refusal("is given twice. Send it once")
        if tensor.datatype in SHORT_FLOATS:
            _check_precision(service, tensor)
        end = start + (tensor.parameters.binary_data_size or 0)
        columns[tensor.name] = read_cells(tensor, binary[start:end])
        start = end
    rows = {name: cells for name, cells in columns.items() if len(cells) != 1}
    if not rows:
        return Candidates(columns, {})
    context: Record = {name: cells[0] for name, cells in columns.items() if len(cells) == 1}
    return Candidates(rows, context)


def _check_precision(service: Service, tensor: Input) -> None:
    for column in input_columns(service.model.scorer):
        if column.type in ("text", "list", "time") and plain_name(column.name) == plain_name(tensor.name):
            raise tensor.refusal(f"is {tensor.datatype}, which rounds ids and times. Send it as BYTES or INT64")


def _response(head: dict[str, Any], outputs: list[Output], values: dict[str, Array], all_binary: bool) -> Response:
    tensors = []
    binaries = []
    for output in outputs:
        datatype = OUTPUT_TYPES.get(output.name, SCORE_TYPE)
        tensor: dict[str, Any] = {"name": output.name, "datatype": datatype, "shape": [len(values[output.name])]}
        is_binary = all_binary if output.parameters.binary_data is None else output.parameters.binary_data
        if is_binary:
            binaries.append(to_binary(values[output.name], datatype))
            tensor["parameters"] = {"binary_data_size": len(binaries[-1])}
        else:
            tensor["data"] = values[output.name].tolist()
        tensors.append(tensor)
    text = msgspec.json.encode(head | {"outputs": tensors})
    if not binaries:
        return Response(text)
    headers = ((JSON_LENGTH, b"%d" % len(text)),)
    return Response(b"".join([text, *binaries]), content_type=b"application/octet-stream", headers=headers)
