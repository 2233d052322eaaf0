"""PyTorch's tensors, and the back end for torch.compile."""

import example_models as models
import pytest

import marquet

pytestmark = [pytest.mark.integration, pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)]


@pytest.fixture
def torch():
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        yield torch


def compiled(torch, model, **options):
    from marquet.torch_compile import backend

    return torch.compile(model, backend=backend, **options)


def network(torch, device):
    nn = torch.nn
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 6 * 6, 5)
    return nn.Sequential(*layers).to(device).eval()


def test_tensors_go_in_and_out_without_a_copy(torch, device):
    model = marquet.load(models.negate("bfloat16").SerializeToString(), device)
    x = torch.randn(3, 4, device=device).bfloat16()
    y = torch.empty_like(x)
    assert marquet.Memory.borrow(x).handle == x.data_ptr()
    assert model.run({"x": x}, {"y": y})["y"] is y
    assert torch.equal(y, -x)
    if device == "cuda":
        memory = model.run({"x": x})["y"]
        assert torch.from_dlpack(memory).data_ptr() == memory.handle
        assert torch.equal(torch.from_dlpack(memory), -x)


def test_a_run_follows_the_work_in_the_current_stream(torch, device):
    if device == "cpu":
        pytest.skip("the CPU has no streams")
    model, negate = marquet.load(models.negate().SerializeToString(), device), compiled(torch, lambda x: -x)
    x = torch.zeros(3, 4, device=device)
    for run in (negate, lambda x: torch.from_dlpack(model.run({"x": x})["y"])):
        run(x)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            x += 1
            assert torch.equal(run(x), -x)


@pytest.mark.parametrize("freeze", [False, True])
def test_a_compiled_model_follows_its_weights(torch, device, freeze):
    first, second, x = network(torch, device), network(torch, device), torch.randn(2, 3, 8, 8, device=device)
    run_first, run_second = (compiled(torch, model, options={"freeze": freeze}) for model in (first, second))
    torch.testing.assert_close(run_first(x), first(x))
    torch.testing.assert_close(run_second(x), second(x))
    first.load_state_dict(second.state_dict())
    torch.testing.assert_close(run_first(x), second(x))


@pytest.mark.parametrize("norm_first", [False, True])
def test_pytorchs_own_transformer_layers_compile(torch, device, norm_first):
    activation = "gelu" if norm_first else "relu"
    options = {"batch_first": True, "norm_first": norm_first, "activation": activation}
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, **options).to(device).eval()
    x, padding = torch.randn(2, 5, 8, device=device), torch.arange(10, device=device).reshape(2, 5) > 7
    causal = torch.ones(5, 5, device=device).triu(1).bool() if norm_first else None

    def function(x):
        y = layer(x, causal, padding)
        return layer.self_attn(y, y, y, padding)

    torch.testing.assert_close(compiled(torch, function)(x), function(x), atol=1e-4, rtol=1e-4)


def test_free_sizes_share_one_export(torch, device, monkeypatch):
    exports, export = [], torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", lambda *args, **kwargs: exports.append(args) or export(*args, **kwargs))

    def function(x):
        return x.reshape(x.shape[0], 2, -1).softmax(-1), x.argmax(1), x

    run = compiled(torch, function, dynamic=True)
    for rows in (3, 5, 17):
        x = torch.randn(8, rows, device=device).T
        torch.testing.assert_close(run(x), function(x))
    assert len(exports) == 1


def test_numbers_and_graph_breaks_keep_their_meaning(torch, device):
    def function(x, times):
        y = x * times
        return y + 1 if y.sum() > 0 else y - 1

    run = compiled(torch, function)
    for sign, times in [(1, 2), (1, 3), (-1, 4)]:
        x = torch.full((4,), float(sign), device=device)
        torch.testing.assert_close(run(x, times), function(x, times))


def test_what_is_not_inference_is_refused(torch, device):
    x = torch.randn(2, 3, 8, 8, device=device)
    with pytest.raises(marquet.Error, match="in place"):
        compiled(torch, lambda x: x.add_(1) * 2)(x)
    with torch.enable_grad(), pytest.raises(Exception, match="no gradients"):
        compiled(torch, network(torch, device))(x)


def test_a_dropped_output_is_not_reused_while_a_side_stream_reads_it(torch, device):
    if device != "cuda":
        pytest.skip("only CUDA has streams")
    b = marquet.Builder()
    b.output("y", b.input("x", "float32", [1 << 20]) + 1)
    model = marquet.load(b, device=device)
    zeros, ones = (marquet.Memory.borrow(torch.full([1 << 20], value, device="cuda")) for value in (0.0, 1.0))
    with torch.cuda.stream(torch.cuda.Stream()):
        y = torch.from_dlpack(model.run({"x": zeros})["y"])
        torch.cuda._sleep(200_000_000)
        total = y.sum()
        del y
    for _ in range(100):
        model.run({"x": ones})
    torch.cuda.synchronize()
    assert total.item() == 1 << 20
