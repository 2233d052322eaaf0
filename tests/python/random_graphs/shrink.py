"""Makes a failing case smaller while it still fails."""

from dataclasses import replace

import marquet

from .case import Ref, Step

PLAIN = (None, None)


def with_step(case, new):
    return replace(case, steps=tuple(new if step.result == new.result else step for step in case.steps))


def simpler_cases(case):
    """Cases with one thing less, those that remove most coming first."""
    steps = case.live_steps()
    computed = [step for step in steps if step.data is None]
    for step in computed[:-1] if len(case.outputs) == 1 else computed:
        yield replace(case, outputs=((step.result, PLAIN),))
    for number, (ref, arrangement) in enumerate(case.outputs):
        before, after = case.outputs[:number], case.outputs[number + 1 :]
        if before or after:
            yield replace(case, outputs=before + after)
        if any(arrangement):
            yield replace(case, outputs=(*before, (ref, PLAIN), *after))
    values = case.every_value()
    for step in reversed(computed):
        yield with_step(case, Step(step.result, data=values[step.result.number]))
    for step in computed:
        first = step.arguments[0]
        is_alike = isinstance(first, Ref) and (first.dtype, first.shape) == (step.result.dtype, step.result.shape)
        if is_alike and step.operator != "Identity":
            yield with_step(case, Step(step.result, "Identity", (first,)))
    for step in steps:
        if any(step.arrangement):
            yield with_step(case, replace(step, arrangement=PLAIN))
    if case.other_sizes:
        yield replace(case, other_sizes={})


def shrink(case, fails):
    """`fails(case, expected)` says whether a case still shows the fault."""

    def still_fails(candidate):
        try:
            return fails(candidate, candidate.expected())
        except marquet.Error:  # Taking a step away can leave sizes or indices that do not fit.
            return False

    while smaller := next(filter(still_fails, simpler_cases(case)), None):
        case = smaller
    return case


def find_fault(case, devices):
    """A report of the first device and setting that differs from the reference, or None."""
    expected = case.expected()
    for options in ({"device": device, "optimize": optimize} for device in devices for optimize in (True, False)):
        if case.difference(expected, **options):
            small = shrink(case, lambda candidate, wanted, options=options: candidate.difference(wanted, **options))
            return f"{options}: {small.difference(small.expected(), **options)}\n{small}"
    return None
