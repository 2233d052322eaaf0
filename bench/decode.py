"""Times GPT-2's greedy decoding at batch 1, in Marquet and a peer, and checks that they choose the same tokens.

The peer is ONNX Runtime on the CPU, and on a GPU compiled PyTorch with a static cache, in a CUDA graph. The weights are
seeded. Each engine hands every step's token to the host, as it must to stream text or to see that it has ended.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import marquet
from measuring import CORES, onnxruntime_session

LAYERS, HEADS, WIDTH, VOCABULARY, CONTEXT = 12, 12, 768, 50257, 1024
CACHE = {f"past_{number}": f"present_{number}" for number in range(2 * LAYERS)}
PROMPT = list(range(1000, 1016))

# Takes the next tokens and their first position, and gives the one that follows. Position 0 starts a new text.
Step = Callable[[list[int], int], int]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


class Gpt2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.words, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        nn.init.normal_(self.words.weight, std=0.02)
        nn.init.normal_(self.places.weight, std=0.2)  # Large enough that the text does not settle on one token.
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2 * LAYERS + 1))
        sizes = [(1, 3), (1, 1), (1, 4), (4, 1)] * LAYERS
        self.products = nn.ModuleList(nn.Linear(inputs * WIDTH, outputs * WIDTH) for inputs, outputs in sizes)

    def next_token(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        x = self.words(ids) + self.places(positions)
        for layer in range(LAYERS):
            spread, gather, widen, narrow = (self.products[4 * layer + number] for number in range(4))
            parts = spread(self.norms[2 * layer](x)).split(WIDTH, -1)
            query, key, value = (part.view(1, -1, HEADS, WIDTH // HEADS).transpose(1, 2) for part in parts)
            x = x + gather(attend(layer, query, key, value).transpose(1, 2).reshape(1, -1, WIDTH))
            x = x + narrow(F.gelu(widen(self.norms[2 * layer + 1](x)), approximate="tanh"))
        return F.linear(self.norms[-1](x[:, -1]), self.words.weight).argmax(-1)

    def forward(self, ids: Tensor, positions: Tensor, *past: Tensor) -> list[Tensor]:
        """The form that is exported: each cache grows by a concatenation."""
        present: list[Tensor] = []
        is_seen = torch.arange(past[0].shape[2] + ids.shape[1]) <= positions[:, None]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            present.extend(torch.cat([past[2 * layer + number], new], 2) for number, new in enumerate((key, value)))
            return F.scaled_dot_product_attention(query, present[-2], present[-1], is_seen)

        return [self.next_token(ids, positions, attend), *present]


def export(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    example = (torch.tensor([[1, 2]]), torch.tensor([3, 4]), *(torch.zeros(1, HEADS, 3, WIDTH // HEADS) for _ in CACHE))
    free = {"ids": {1: "new"}, "positions": {0: "new"}} | {name: {2: "past"} for name in CACHE}
    names = {"input_names": ["ids", "positions", *CACHE], "output_names": ["token", *CACHE.values()]}
    torch.onnx.export(Gpt2().eval(), example, path, dynamic_axes=free, opset_version=20, dynamo=False, **names)


def feeds(tokens: list[int], start: int) -> dict[str, np.ndarray]:
    return {"ids": np.array([tokens]), "positions": np.arange(start, start + len(tokens))}


def load_marquet(args: argparse.Namespace) -> Step:
    model = marquet.load(args.model, args.device, precision=args.precision, threads=args.threads, keep=CACHE)

    def step(tokens: list[int], start: int) -> int:
        if start == 0:
            model.reset()
        return int(model.run(feeds(tokens, start))["token"][0])

    return step


def load_onnxruntime(args: argparse.Namespace) -> Step:
    session = onnxruntime_session(args.model, args.threads)
    cache: dict[str, np.ndarray] = {}

    def step(tokens: list[int], start: int) -> int:
        if start == 0:
            cache.update(dict.fromkeys(CACHE, np.zeros((1, HEADS, 0, WIDTH // HEADS), np.float32)))
        token, *present = session.run(None, feeds(tokens, start) | cache)
        cache.update(zip(CACHE, present, strict=True))
        return int(token[0])

    return step


def load_torch(args: argparse.Namespace) -> Step:
    from torch_peer import captured

    dtype = {"model": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}[args.precision]
    model, length = Gpt2().eval().to("cuda", dtype), len(PROMPT) + args.tokens
    cache = [torch.zeros(1, HEADS, length, WIDTH // HEADS, device="cuda", dtype=dtype) for _ in CACHE]

    def forward(ids: Tensor, positions: Tensor) -> Tensor:
        is_seen = torch.arange(length, device="cuda") <= positions[:, None]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = cache[2 * layer : 2 * layer + 2]
            keys[:, :, positions], values[:, :, positions] = key, value
            return F.scaled_dot_product_attention(query, keys, values, is_seen)

        return model.next_token(ids, positions, attend)

    compiled = torch.compile(forward, dynamic=False)
    token, position = torch.zeros(1, 1, dtype=torch.int64).cuda(), torch.zeros(1, dtype=torch.int64).cuda()
    chosen = torch.zeros_like(position)
    graph = captured(lambda: chosen.copy_(compiled(token, position)))

    def step(tokens: list[int], start: int) -> int:
        if start == 0:
            return int(forward(torch.tensor([tokens]).cuda(), torch.arange(len(tokens)).cuda()))
        token.fill_(tokens[0])
        position.fill_(start)
        graph.replay()
        return int(chosen)

    return step


def decode(step: Step, count: int, text: list[int] | None = None) -> tuple[list[int], float]:
    """The chosen tokens, and how many came a second after the prompt. With `text`, it follows those instead."""
    chosen = [step(PROMPT, 0)]
    began = time.perf_counter()
    for number in range(count):
        chosen.append(step([(text or chosen)[number]], len(PROMPT) + number))
    return chosen, count / (time.perf_counter() - began)


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["model", "fp16", "bf16"], default="model")
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--model", type=Path, default=Path(__file__).parents[1] / "build" / "decode" / "gpt2.onnx")
    args = parser.parse_args()
    if not args.model.exists():
        export(args.model)

    peer = ("ONNX Runtime", load_onnxruntime) if args.device == "cpu" else ("PyTorch", load_torch)
    texts: list[list[int]] = []
    rates = []
    for name, load in (("Marquet", load_marquet), peer):
        step = load(args)
        # The peer follows Marquet's text, so that one close call does not change all that comes after it.
        texts.append(decode(step, args.tokens, texts[0] if texts else None)[0])
        rates.append(np.median([decode(step, args.tokens, texts[0])[1] for _ in range(3)]))
        print(f"{name}: {rates[-1]:.0f} tokens a second", flush=True)
    agreement = np.mean(np.equal(texts[0], texts[1]))
    print(f"Speed-up {rates[0] / rates[1]:.2f}; {agreement:.0%} of the tokens agree, {len(set(texts[0]))} distinct.")
    return 0 if agreement >= (1 if args.precision == "model" else 0.9) else 1


if __name__ == "__main__":
    sys.exit(main())
