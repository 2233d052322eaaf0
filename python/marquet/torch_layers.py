"""The fused calls that torch.nn's transformer layers make in inference, which PyTorch's ONNX exporter lacks."""

from typing import Any

import torch
from torch.nn import functional

KEY_PADDING_MASK = 1  # Other kinds of mask broadcast against the scores as they are.


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    output_weight: Any,
    output_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    queries, keys, values = (functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    scores = queries @ keys.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == KEY_PADDING_MASK else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    weights = scores.softmax(-1)
    output = functional.linear((weights @ values).transpose(1, 2).flatten(2), output_weight, output_bias)
    if not need_weights:
        return output, None
    return output, weights.mean(1) if average_weights else weights


def _encoder_layer(x: Any, *arguments: Any) -> Any:
    width, (use_gelu, norm_first, epsilon) = arguments[0], arguments[6:9]
    first_norm, second_norm, widening, narrowing = (arguments[n : n + 2] for n in range(9, 17, 2))
    mask, mask_type = arguments[17:]

    def attend(x: Any) -> Any:
        return _attention(x, x, x, *arguments[:6], mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *widening)), *narrowing)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], *norm, epsilon)
    return x


def expand_fused_layers(module: Any) -> None:
    """Rewrites a captured graph in place."""
    replacements = {
        torch._native_multi_head_attention: _attention,
        torch._transformer_encoder_layer_fwd: _encoder_layer,
    }
    for node in module.graph.nodes:
        node.target = replacements.get(node.target, node.target)
    module.recompile()
