"""Times the suite's matrix products in fp32 through OpenCL, in Marquet and in CLBlast, and prints a Markdown table.

Both work in one context and queue, on the same input and output buffers, and a time runs from the call until the
result is complete. Needs PyOpenCL and Debian's libclblast1.
"""

import argparse
import ctypes
import statistics
import sys
from collections.abc import Callable

import numpy as np
import pyopencl as cl

import marquet
from measuring import median_ms, print_row, print_titles

# Rows, depth and columns: BERT and GPT-2, ViT, Swin, and ResNet-50's pointwise convolutions.
SHAPES = [
    *((128, 768, 2304), (128, 768, 768), (128, 768, 3072), (128, 3072, 768), (128, 768, 50257)),
    *((197, 768, 2304), (197, 768, 768), (197, 768, 3072), (197, 3072, 768)),
    *((3136, 96, 384), (784, 192, 768), (196, 384, 1536), (49, 3072, 768)),
    *((3136, 64, 256), (784, 512, 128), (196, 1024, 256), (49, 512, 2048)),
]
ROW_MAJOR, AS_IT_IS = 101, 111


def time_product(queue: cl.CommandQueue, shape: tuple[int, int, int], args: argparse.Namespace) -> list[float]:
    """Marquet's milliseconds, then CLBlast's."""
    rows, depth, columns = shape
    random = np.random.default_rng(0)
    left, right = (
        random.standard_normal((rows, depth), np.float32),
        random.standard_normal((depth, columns), np.float32),
    )
    expected = left @ right
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    a, b, c = (cl.Buffer(queue.context, flags, hostbuf=array) for array in (left, right, np.zeros_like(expected)))

    engine, builder = marquet.Engine.from_opencl_queue(queue.int_ptr), marquet.Builder()
    builder.output("y", builder.matmul(builder.input("x", "float32", left.shape), builder.constant(right)))
    model = marquet.load(builder, engine, tune=args.tune)
    inputs = {"x": engine.borrow(marquet.Layout("float32", left.shape), a.int_ptr, left.nbytes)}
    outputs = {"y": engine.borrow(marquet.Layout("float32", expected.shape), c.int_ptr, expected.nbytes)}

    # Its own temporary buffer is made ahead, so that CLBlast does not allocate one in each call.
    library, size, pointer = ctypes.CDLL("libclblast.so.1"), ctypes.c_size_t, ctypes.c_void_p
    problem = (ROW_MAJOR, AS_IT_IS, AS_IT_IS, size(rows), size(columns), size(depth))
    places = [(size(0), size(length)) for length in (depth, columns, columns)]
    in_queue, scratch_bytes = ctypes.byref(pointer(queue.int_ptr)), size(0)
    library.CLBlastSGemmTempBufferSize(
        *problem, *places[0], *places[1], *places[2], in_queue, ctypes.byref(scratch_bytes)
    )
    scratch = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(scratch_bytes.value, 1))
    first, second, result = ((pointer(held.int_ptr), *place) for held, place in zip((a, b, c), places, strict=True))
    arguments = (*problem, ctypes.c_float(1), *first, *second, ctypes.c_float(0), *result, in_queue, None)

    def clblast() -> None:
        if status := library.CLBlastSgemmWithTempBuffer(*arguments, pointer(scratch.int_ptr)):
            sys.exit(f"CLBlast failed with status {status}")
        queue.finish()

    def checked_ms(run: Callable[[], object]) -> float:
        cl.enqueue_copy(queue, c, np.zeros_like(expected))
        run()
        milliseconds, found = median_ms(run, args.seconds, 3), np.empty_like(expected)
        cl.enqueue_copy(queue, found, c)
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
        return milliseconds

    return [checked_ms(lambda: model.run(inputs, outputs)), checked_ms(clblast)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each library on each shape")
    args = parser.parse_args()
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    device = max(devices, key=lambda found: bool(found.type & cl.device_type.GPU))
    queue = cl.CommandQueue(cl.Context([device]))

    print_titles("Rows, depth, columns", "Marquet, us", "CLBlast, us", "Speed-up")
    ratios = []
    for shape in SHAPES:
        ours, theirs = time_product(queue, shape, args)
        ratios.append(theirs / ours)
        print_row(", ".join(map(str, shape)), f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{ratios[-1]:.2f}")
    print(f"\n{device.name}. Speed-up, as the geometric mean: {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
