"""These functions turn a graph into another that does more of a job, or does it with less work."""

from collections.abc import Collection, Sequence

from .graph import Extent, Graph, Step, Value, backward, dependent
from .program import Program, program_of


def pruned(graph: Graph, results: Sequence[Value]) -> Graph:
    """Return the graph that computes only `results`, from the inputs that they need."""
    needed, steps = set(results), []
    for step in reversed(graph.steps):
        kept = [number for number, out in enumerate(step.outputs) if out in needed]
        if not kept:
            continue
        if isinstance(old := step.operator, Program):
            outputs = tuple(old.outputs[number] for number in kept)
            program = program_of(old.over_atoms, old.n_channels, old.inputs, outputs)
            step = Step.of(program, step.inputs, [step.outputs[number] for number in kept])
        steps.append(step)
        needed |= _reads(step)
    inputs = tuple(value for value in graph.inputs if value in needed)
    return Graph(inputs, tuple(reversed(steps)), tuple(results))


def with_gradients(graph: Graph, by: Collection[Value]) -> tuple[Graph, Value, list[Value]]:
    """Append the backward pass of the first result.

    Returns:
        The graph, whose further results are the gradients; its further input, the cotangent; and
        the inputs among `by` that those gradients belong to.
    """
    wanted = tuple(value in by for value in graph.inputs)
    given = (True, *[False] * (len(graph.results) - 1))
    derived, _, owners = backward(graph, wanted, given)
    cotangent = derived.inputs[-1]
    steps, results = graph.steps + derived.steps, graph.results + derived.results
    joined = Graph((*graph.inputs, cotangent), steps, results)
    return joined, cotangent, [graph.inputs[number] for number in owners]


def hoisted(graph: Graph, varying: Collection[Value]) -> tuple[Graph, Graph]:
    """Split off the steps that depend on none of the `varying` inputs, nor on the batch's size.

    Returns:
        The graph of those steps, and that of the rest, whose last inputs are the first's results.
    """
    moving = dependent(graph, [value in varying for value in graph.inputs])
    fixed, rest, made = [], [], set(graph.inputs)
    for step in graph.steps:
        is_sized = any(out.size.extent in (Extent.ATOMS, Extent.PAIRS) for out in step.outputs)
        if not is_sized and moving.isdisjoint(step.outputs) and _reads(step) <= made:
            fixed.append(step)
            made.update(step.outputs)
        else:
            rest.append(step)
    read = {value for step in rest for value in _reads(step)}
    handed = tuple(out for step in fixed for out in step.outputs if out in read)
    inputs = tuple(value for value in graph.inputs if value in read)
    first = pruned(Graph(graph.inputs, tuple(fixed), ()), handed)
    return first, Graph(inputs + handed, tuple(rest), graph.results)


def _reads(step: Step) -> set[Value]:
    addends = {addend for out in step.outputs for addend in out.addends}
    return addends | {value for value in step.inputs if value}
