import random
from dataclasses import replace

import numpy as np
import pytest
from random_graphs.case import Case, Ref, Step
from random_graphs.draft import Draft
from random_graphs.generate import THEMES, generate
from random_graphs.shrink import find_fault, shrink

import marquet


@pytest.mark.parametrize("theme", THEMES)
@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
def test_random_networks_agree_with_the_reference(device, theme, request):
    count = {"cpu": 100, "opencl": 1, "cuda": 2}[device] * (20 if request.config.getoption("long") else 1)
    for seed in range(count):
        fault = find_fault(generate(seed, theme), [device])
        assert fault is None, f"seed {seed}: {fault}"


def test_a_wrong_element_is_noticed():
    cases = (generate(seed, "products") for seed in range(100))
    case = next(case for case in cases if case.outputs[0][0].dtype == "float32" and case.precision == "model")
    case = replace(case, outputs=case.outputs[:1], other_sizes={})
    expected = case.expected()
    assert case.difference(expected, device="cpu") is None
    expected[0][0] = np.nan_to_num(expected[0][0]) + 0.01
    assert "differ" in case.difference(expected, device="cpu")


def test_a_failure_shrinks_to_the_step_at_fault():
    def has_transpose(case, _=None):
        return any(step.operator == "Transpose" for step in case.live_steps())

    cases = (generate(seed, "movers") for seed in range(100))
    case = next(case for case in cases if has_transpose(case) and len(case.steps) > 8)
    assert [step.operator for step in shrink(case, has_transpose).live_steps()] == ["", "Transpose"]


@pytest.mark.parametrize(("score", "may_be_infinite"), [(-20, True), (-np.inf, False)])
def test_only_a_weight_that_underflows_may_keep_an_infinity(score, may_be_infinite):
    g = Draft(0)
    g.is_symbolic = g.has_formats = False
    weights = g.op("Softmax", g.input_of(np.float16([[0, score]])), exact=False)
    y = g.op("MatMul", weights, np.float16([[1], [np.inf]]), exact=False)
    case = Case(tuple(g.steps), ((y, (None, None)),), {})
    [[wanted]] = case.expected()
    assert np.isnan(wanted)
    assert (case.compare(y, wanted, np.float16([[np.inf]]), False) is None) == may_be_infinite
    assert all(case.compare(y, wanted, np.float16([[wrong]]), False) for wrong in (-np.inf, 1))


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_an_index_out_of_range_is_an_error_after_any_network(device):
    for seed in range(300):
        case = generate(seed, "movers")
        last, choose = case.steps[-1].result, random.Random(seed)
        if not last.shape or 0 in last.shape:
            continue
        axis = choose.randrange(len(last.shape))
        index = Step(Ref(last.number + 1, "int64", (1,), True), data=np.int64([last.shape[axis]]))
        gather = Step(replace(last, number=last.number + 2), "Gather", (last, index.result), {"axis": axis})
        case = Case((*case.steps, index, gather), ((gather.result, (None, None)),), {})
        with pytest.raises(marquet.Error, match="out of range"):
            case.run(marquet.load(case.build(), device))


@pytest.mark.parametrize(("last", "may_change_sign"), [(-0.999999, True), (-0.99, False)])
def test_only_a_sum_near_zero_may_give_an_infinity_the_other_sign(last, may_change_sign):
    g = Draft(0)
    g.is_symbolic = g.has_formats = False
    y = g.op("Mul", g.op("ReduceSum", g.input_of(np.float32([1, last])), exact=False), np.float32(np.inf))
    case = Case(tuple(g.steps), ((y, (None, None)),), {})
    [[wanted]] = case.expected()
    assert (case.compare(y, wanted, -wanted, False) is None) == may_change_sign
    assert case.compare(y, wanted, np.float32([1]), False)
