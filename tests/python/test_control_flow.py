"""Branches, loops, sequences and sizes that depend on data. Each model is loaded once and run on many inputs."""

import numpy as np
import pytest
from text_models import assert_close, normal, oracle, parse

import marquet


def check(device, model, runs):
    loaded, run = marquet.load(model, device), oracle(model)
    for inputs in runs:
        assert_close(loaded.run(inputs), run(inputs))
    return loaded


def test_branch_on_data_with_results_of_different_shapes(device):
    text = """
        g (float[n] x) => (float[?] y) {
            total = ReduceSum<keepdims = 0>(x)
            is_positive = Greater(total, zero)
            picked = If(is_positive) <
                then_branch = twice () => (float[?] a) { a = Concat<axis = 0>(x, x) },
                else_branch = negated () => (float[?] b) { b = Neg(x) }>
            y = Add(picked, total)
        }"""
    runs = [{"x": sign * np.abs(normal(n))} for n in (3, 5, 1) for sign in (1, -1)]
    check(device, parse(text, zero=np.float32(0)), runs)


def test_branch_on_a_size_costs_no_step_on_the_host(device):
    text = """
        g (float[n, 4] x) => (float[?, 4] y) {
            count = Size(x)
            is_long = Greater(count, eight)
            y = If(is_long) <
                then_branch = long () => (float[?, 4] a) { a = Exp(x) },
                else_branch = short () => (float[?, 4] b) { b = Abs(x) }>
        }"""
    model = check(device, parse(text, eight=8), [{"x": normal(n, 4)} for n in (2, 3, 7, 2)])
    assert model.report()["host_nodes"] == []


def test_loop_whose_carried_value_grows(device):
    text = """
        g (int64 count, float[1, 3] x) => (float[?, 3] rows, float[?] sums) {
            rows, sums = Loop(count, "", x) <body = body (int64 i, bool go, float[?, 3] old)
                                                      => (bool more, float[?, 3] new, float sum) {
                more = Identity(go)
                step = Cast<to = 1>(i)
                row = Mul(x, step)
                new = Concat<axis = 0>(old, row)
                sum = ReduceSum<keepdims = 0>(new)
            }>
        }"""
    model = check(device, parse(text), [{"count": np.array(count), "x": normal(1, 3)} for count in (3, 0, 1, 40)])
    assert model.report()["compilations"] <= 4


def test_nested_loops_with_a_condition(device):
    text = """
        g (float x, float limit) => (float y) {
            yes = Less(x, limit)
            y = Loop("", yes, x) <body = outer (int64 i, bool go, float a) => (bool more, float b) {
                b = Loop(i, "", a) <body = inner (int64 j, bool on, float c) => (bool again, float d) {
                    again = Identity(on)
                    d = Add(c, x)
                }>
                more = Less(b, limit)
            }>
        }"""
    runs = [{"x": np.array(1.5, np.float32), "limit": np.array(limit, np.float32)} for limit in (20, 1, 100)]
    check(device, parse(text), runs)


def test_scan_in_both_directions(device):
    text = """
        g (float[2] start, float[2, n] x) => (float[2] last, float[2, n] all) {
            last, all = Scan(start, x, x) <
                num_scan_inputs = 2, scan_input_axes = [1, 1], scan_input_directions = [0, 1],
                scan_output_axes = [1], scan_output_directions = [1],
                body = body (float[2] old, float[2] a, float[2] b) => (float[2] new, float[2] out) {
                    product = Mul(old, a)
                    new = Add(product, b)
                    out = Tanh(new)
                }>
        }"""
    check(device, parse(text), [{"start": normal(2), "x": normal(2, n)} for n in (4, 1, 9)])


def test_sequence_built_in_a_loop(device):
    text = """
        g (int64 count, float[n] x) => (seq(float[?]) items, float[?] joined) {
            first = SequenceConstruct(x)
            items = Loop(count, "", first) <body = body (int64 i, bool go, seq(float[?]) old)
                                                     => (bool more, seq(float[?]) new) {
                more = Identity(go)
                last = SequenceAt(old, i)
                longer = Concat<axis = 0>(last, x)
                new = SequenceInsert(old, longer)
            }>
            joined = ConcatFromSequence<axis = 0>(items)
        }"""
    check(device, parse(text), [{"count": np.array(count), "x": normal(2)} for count in (3, 0, 5)])


def test_a_growing_sequence_is_not_compiled_for_each_length(device):
    text = """
        g (int64 count, float[4] x) => (float[4] y, int64 length) {
            empty = SequenceEmpty()
            items = Loop(count, "", empty) <body = body (int64 i, bool go, seq(float[4]) old)
                                                     => (bool more, seq(float[4]) new) {
                more = Identity(go)
                step = Cast<to = 1>(i)
                item = Add(x, step)
                new = SequenceInsert(old, item)
            }>
            y = SequenceAt(items, last)
            length = SequenceLength(items)
        }"""
    model = check(device, parse(text, last=-1), [{"count": np.array(count), "x": normal(4)} for count in (100, 7)])
    assert model.report()["compilations"] <= 6


def test_sizes_that_depend_on_data(device):
    text = """
        g (float[n] x) => (float[?] y, int64[1] size) {
            is_positive = Greater(x, zero)
            where = NonZero(is_positive)
            flat = Squeeze(where, first)
            picked = Gather(x, flat)
            y = Sqrt(picked)
            size = Shape(y)
        }"""
    runs = [{"x": x} for x in (normal(20), -np.abs(normal(6)), normal(33), np.ones(1, np.float32), normal(0))]
    check(device, parse(text, zero=np.float32(0), first=[0]), runs)


def test_an_error_in_a_body_names_both_nodes(device):
    text = """
        g (int64 count, float[3] x) => (float[?] y) {
            [steps] y = Loop(count, "") <body = body (int64 i, bool go) => (bool more, float item) {
                more = Identity(go)
                [pick] item = Gather(x, i)
            }>
        }"""
    model = marquet.load(parse(text), device)
    with pytest.raises(marquet.Error, match=r'"steps".*"pick".*out of range'):
        model.run({"count": np.array(4), "x": normal(3)})
    assert_close(model.run({"count": np.array(3), "x": normal(3)}), {"y": normal(3)})
