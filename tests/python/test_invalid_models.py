"""ONNX's node tests, each with a seeded mistake such as an exporter might make, give an error or a result."""

import multiprocessing
import random
import signal

import numpy as np
import onnx
import pytest
from test_onnx_nodes import CASES, NUMERIC, as_arrays

import marquet

INTEGERS = [0, 1, -1, 2, -2, 3, -3, 5, 64, -64, 1 << 31, -(1 << 31), 1 << 62, (1 << 63) - 1, -(1 << 63)]
REALS = [0.0, -1.0, 1e-30, 1e30, np.inf, np.nan]
TYPES = [np.float32, np.float16, np.float64, np.int64, np.int32, np.uint8, np.bool_]
OPERATORS = {}
for name in NUMERIC:
    if "expanded" not in name:
        OPERATORS.setdefault(CASES[name].model.graph.node[-1].op_type, []).append(name)


def change_attribute(node, inputs, choose):
    if not onnx.defs.has(node.op_type) or not (known := onnx.defs.get_schema(node.op_type).attributes):
        return
    name = choose.choice(sorted(known))
    old = next((attribute for attribute in node.attribute if attribute.name == name), None)
    numbers = list(old.ints) if old and old.ints else [1] * choose.randint(1, 4)
    numbers[choose.randrange(len(numbers))] = choose.choice(INTEGERS)
    values = {"INT": choose.choice(INTEGERS), "FLOAT": choose.choice(REALS), "INTS": numbers, "STRING": ""}
    value = values.get(known[name].type.name)
    if old:
        node.attribute.remove(old)
    if value is not None:
        node.attribute.append(onnx.helper.make_attribute(name, choose.choice([value] * 4 + [[*numbers, 1]])))


def change_list(node, inputs, choose):
    names = choose.choice([node.input, node.input, node.output])
    match choose.randrange(3):
        case 0 if names:
            del names[-1]
        case 1 if names:
            names[choose.randrange(len(names))] = choose.choice(["", *inputs]) if names is node.input else ""
        case _:
            names.append(choose.choice(["", *inputs]) if names is node.input else "extra")


def change_tensor(node, inputs, choose):
    if not (names := [name for name, array in inputs.items() if isinstance(array, np.ndarray)]):
        return
    array = inputs[name := choose.choice(names)].copy()
    shape = list(array.shape)
    match choose.randrange(6):
        case 0:
            array = array.astype(choose.choice(TYPES))
        case 1:
            array = np.resize(array, choose.choice([shape[1:], shape[:-1], [1, *shape], [*shape, 2], []]))
        case 2 | 3 if shape:
            shape[choose.randrange(len(shape))] = choose.choice([0, 1, 2, 7])
            array = np.resize(array, shape)
        case _ if array.size:
            number = choose.choice(REALS if array.dtype.kind == "f" else INTEGERS)
            array.flat[choose.randrange(array.size)] = np.array(number).astype(array.dtype)
    inputs[name] = array


def mutant(seed):
    choose = random.Random(seed)
    case = CASES[choose.choice(OPERATORS[choose.choice(sorted(OPERATORS))])]
    model = onnx.load_from_string(case.model.SerializeToString())
    inputs = dict(zip([port.name for port in model.graph.input], as_arrays(case.data_sets[0][0]), strict=False))
    for _ in range(choose.randint(1, 2)):
        choose.choice([change_attribute, change_list, change_tensor, change_tensor])(
            model.graph.node[-1], inputs, choose
        )
    if choose.random() < 0.1:
        model.opset_import[0].version = choose.randint(1, 25)
    for port in model.graph.input:
        if isinstance(array := inputs.get(port.name), np.ndarray):
            code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, code, choose.choice([array.shape, None])))
    return model, inputs


def try_mutants(device, seed, last, problems):
    while seed.value < last:
        with np.errstate(all="ignore"):
            model, inputs = mutant(seed.value)
        signal.setitimer(signal.ITIMER_PROF, 10)  # Ends the process.
        try:
            marquet.load(model.SerializeToString(), device, threads=1, memory_limit=1 << 24).run(inputs, timeout=1)
        except Exception as error:
            if not isinstance(error, marquet.Error) or "internal error" in str(error):
                problems.put(f"seed {seed.value}, {model.graph.name}: {error!r}")
        seed.value += 1


def problems_in(device, first, last):
    context, found = multiprocessing.get_context("fork"), []
    seed, problems = context.RawValue("q", first), context.SimpleQueue()
    while seed.value < last:
        child = context.Process(target=try_mutants, args=(device, seed, min(last, seed.value + 200), problems))
        child.start()
        child.join()
        while not problems.empty():
            found.append(problems.get())
        if child.exitcode != 0:
            found.append(f"seed {seed.value}, {mutant(seed.value)[0].graph.name}: exit status {child.exitcode}")
            seed.value += 1
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_mistake_in_a_model_never_crashes(device, request):
    assert problems_in(device, 0, 100_000 if request.config.getoption("long") else 3000) == []
