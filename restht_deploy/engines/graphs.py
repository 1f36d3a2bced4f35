"""Helpers for rewriting ONNX graphs."""

from collections import defaultdict
from collections.abc import Sequence

import onnx


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output}


def consumers(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    return readers


def rebuilt(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    initializers: Sequence[onnx.TensorProto],
) -> onnx.ModelProto:
    """`model`'s inputs and outputs around other nodes, less whatever no output needs."""
    graph = model.graph
    needed = {output.name for output in graph.output}
    kept = []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(node.input)
    used = [tensor for tensor in initializers if tensor.name in needed]
    return onnx.helper.make_model(
        onnx.helper.make_graph(kept[::-1], graph.name, graph.input, graph.output, used),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
    )
