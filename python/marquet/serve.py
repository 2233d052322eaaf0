"""The `marquet serve` command."""

import argparse
import os
import secrets
import signal
import sys
import threading
from pathlib import Path

from marquet._native import Error


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive whole number, but is {text}")
    return int(text)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("marquet serve", description="Serves a model over HTTP, on Ray.")
    parser.add_argument("model", type=Path, help="an ONNX or .marquet file")
    parser.add_argument("--name", help="the model's name in URLs; the default is the file's")
    parser.add_argument("--host", default="127.0.0.1", help="there is no authentication, so the default is loopback")
    parser.add_argument("--port", type=_positive, default=8000)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", choices=["model", "fp16", "bf16"], default="model")
    parser.add_argument("--threads", type=_positive, help="of each replica; the default shares the cluster's cores")
    parser.add_argument("--replicas", type=_positive, default=1)
    parser.add_argument("--max-batch", type=_positive, default=1, help="requests to join along the first axis")
    parser.add_argument("--max-request-bytes", type=_positive, default=64 << 20)
    parser.add_argument("--timeout", type=_positive, default=60, help="seconds for one run")
    parser.add_argument("--address", default="local", help="a Ray cluster to join; the default starts one")
    return parser.parse_args()


def _serve(args: argparse.Namespace) -> None:
    if args.address == "local":
        # Ray's own ports run any code that they are sent, so they stay on loopback, whatever --host says.
        # Ray Serve opens one port of each replica on every address regardless, so they also demand a secret.
        secret = secrets.token_hex(32)
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secret)
        # By default Ray gives its workers a low priority and its proxy 5 s to start, which fails on a busy machine.
        for variable, value in {"RAY_worker_niceness": "0", "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60"}.items():
            os.environ.setdefault(variable, value)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
        from ray import serve
    except ImportError as error:
        raise Error(f'serve needs Ray: pip install "marquet[ray]" ({error})') from error
    from marquet.ray import Limits, SharedModel, application

    if sys.stderr.isatty():
        print("Starting Ray...", file=sys.stderr)
    local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if args.address == "local" else {}
    ray.init(args.address, logging_level="warning", log_to_driver=False, **local)
    model = SharedModel(args.model, args.device, precision=args.precision, threads=args.threads)

    # Each replica reserves its share of the cluster, so that Ray spreads them over nodes and GPUs.
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    for_each_node = -(-args.replicas // max(len(nodes), 1))
    cores = args.threads or min((node["CPU"] for node in nodes), default=1) / for_each_node
    gpus = ray.cluster_resources().get("GPU", 0) if args.device not in ("cpu", "reference") else 0
    for_each_gpu = -(-args.replicas // gpus) if gpus else float("inf")
    share = {"num_cpus": int(cores) or int(cores * 100) / 100, "num_gpus": int(100 / for_each_gpu) / 100}

    name = args.name or args.model.stem
    limits = Limits(args.max_batch, max_request_bytes=args.max_request_bytes, timeout_seconds=args.timeout)
    logs = {"log_level": "WARNING", "enable_access_log": False}
    http = {"host": args.host, "port": args.port}
    try:
        serve.start(proxy_location="HeadOnly", http_options=http, logging_config=logs)
    except ray.exceptions.RayError as error:
        raise Error(f"Ray Serve did not start on {args.host}:{args.port}: {getattr(error, 'cause', error)}") from error
    try:
        app = application(model, name, limits, num_replicas=args.replicas, ray_actor_options=share)
        serve.run(app, name="marquet")
        print(f"Serving http://{args.host}:{args.port}/v2/models/{name}", flush=True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        threading.Event().wait()
    finally:
        serve.delete("marquet")


def main() -> None:
    try:
        _serve(_parse_arguments())
    except KeyboardInterrupt:
        pass
    except (RuntimeError, ConnectionError) as error:
        sys.exit(f"marquet: {error}")


if __name__ == "__main__":
    main()
