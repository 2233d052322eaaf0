"""A Ray Serve application that speaks the Open Inference Protocol over HTTP."""

import asyncio
from dataclasses import dataclass
from typing import Any

from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from marquet._native import Error, version
from marquet.ray import batching, protocol
from marquet.ray.data import SharedModel


@dataclass(frozen=True)
class Limits:
    max_batch: int = 1  # Requests joined into one run. Above 1, the model's rows must not depend on each other.
    batch_wait_seconds: float = 0.002
    max_request_bytes: int = 64 << 20
    timeout_seconds: float = 60  # Of one run.


def _refusal(status: int, reason: object) -> Response:
    return JSONResponse({"error": str(reason)}, status)


class Replica:
    def __init__(self, model: SharedModel, name: str, limits: Limits) -> None:
        self.model, self.name, self.limits = model.load(), name, limits
        self.output_names = [port.name for port in self.model.outputs]
        if limits.max_batch > 1:
            batching.require_batch_axis(self.model)

        async def run(requests: list[protocol.Tensors]) -> list[protocol.Tensors | Error]:
            return await asyncio.to_thread(batching.run_batch, self.model, requests, limits.timeout_seconds)

        self.run = serve.batch(run, max_batch_size=limits.max_batch, batch_wait_timeout_s=limits.batch_wait_seconds)
        inputs, outputs = protocol.describe(self.model.inputs), protocol.describe(self.model.outputs)
        self.pages: dict[str, dict[str, Any]] = {
            "/v2": {"name": "marquet", "version": version, "extensions": ["binary_tensor_data"]},
            "/v2/health/live": {"live": True},
            "/v2/health/ready": {"ready": True},
            f"/v2/models/{name}": {"name": name, "platform": "onnx_onnxv1", "inputs": inputs, "outputs": outputs},
            f"/v2/models/{name}/ready": {"name": name, "ready": True},
        }

    async def __call__(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope["root_path"]).rstrip("/")
        if request.method == "GET" and path in self.pages:
            return JSONResponse(self.pages[path])
        if request.method == "POST" and path == f"/v2/models/{self.name}/infer":
            return await self.infer(request)
        return _refusal(404, f'there is no {request.method} {path}; the only model is "{self.name}"')

    async def infer(self, request: Request) -> Response:
        if request.headers.get("Content-Encoding", "identity") != "identity":
            return _refusal(415, "compressed requests are not supported")
        body, limit = bytearray(), self.limits.max_request_bytes
        stated = int(request.headers.get("Content-Length", 0))
        async for chunk in request.stream():
            body += chunk
            if max(len(body), stated) > limit:
                return _refusal(413, f"the request is larger than the limit of {limit} bytes")
        try:
            message = protocol.read_request(body, request.headers.get(protocol.JSON_LENGTH), self.output_names)
        except Error as error:
            return _refusal(400, error)
        results = await self.run(message.inputs)
        if isinstance(results, Error):
            return _refusal(400, results)
        content, headers = protocol.write_response(self.name, message, results)
        return Response(content, headers=headers)


def application(model: SharedModel, name: str, limits: Limits | None = None, **options: Any) -> Any:
    """For `serve.run`. The options are those of `serve.deployment`, such as num_replicas and ray_actor_options."""
    limits = limits or Limits()
    defaults = {"name": "marquet", "max_ongoing_requests": 2 * limits.max_batch + 2, "max_queued_requests": 1000}
    return serve.deployment(Replica, **(defaults | options)).bind(model, name, limits)
