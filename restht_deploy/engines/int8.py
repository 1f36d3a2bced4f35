"""FP32 graph -> a graph whose large linear layers run in int8 on onnxruntime's CPU kernels.

onnxruntime quantises a layer's input with one scale for all tokens. Around a GELU a few tokens
are far larger than the rest and would flatten them to zero, so there each token is divided by its
own peak before the product and multiplied by it afterwards.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from restht_deploy.engines.graphs import consumers, producers, rebuilt
from restht_deploy.weights import quantise_rows

_SMALLEST_LAYER = 500_000  # weights; smaller layers take no time worth saving
_GELU_DIP = 0.2  # GELU never goes below -0.17, so above this its maximum is its peak


def quantise_unsaturating(weight: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Without VNNI, x86 adds each two neighbouring u8 x s8 products in 16 bits, and saturates.

    That cannot happen if each such pair of weights sums to at most 128, which costs far less
    precision than the usual 7-bit weights, and less time than the u8 x u8 kernels.
    """
    pair_sums = np.add.reduceat(weight, np.arange(0, weight.shape[1], 2), axis=1)
    return quantise_rows(weight, np.abs(pair_sums).max(1))


class _Int8Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._producers, self._consumers = producers(graph), consumers(graph)
        # Near ties in a ranking would turn rounding error into different picks.
        self._ranked = {node.input[0] for node in graph.node if node.op_type == "TopK"}
        self._replaced: set[str] = set()
        for node in graph.node:
            if node.output[0] not in self._replaced and not self._quantise(node):
                self.nodes.append(node)

    def _constant(self, name: str, value: NDArray[Any]) -> str:
        self.tensors[name] = numpy_helper.from_array(value, name)
        return name

    def _add(self, operator: str, inputs: list[str], output: str, domain: str = "") -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], domain=domain))
        return output

    def _weight(self, node: onnx.NodeProto) -> NDArray[Any] | None:
        """[out, in], if `node` is the product of a large linear layer."""
        source = self._producers.get(node.input[1]) if node.op_type == "MatMul" else None
        if source is None or source.op_type != "Transpose" or source.input[0] not in self.tensors:
            return None
        weight = numpy_helper.to_array(self.tensors[source.input[0]])
        return weight if weight.ndim == 2 and weight.size >= _SMALLEST_LAYER else None

    def _quantise(self, node: onnx.NodeProto) -> bool:
        weight = self._weight(node)
        if weight is None:
            return False
        tokens, result, bias = node.input[0], node.output[0], ""
        match self._consumers[result]:
            case [reader] if reader.op_type == "Add" and reader.input[1] in self.tensors:
                result, bias = reader.output[0], reader.input[1]
        if result in self._ranked:
            return False
        self._replaced.add(result)

        rows, scales = quantise_unsaturating(weight)
        weights = [self._constant(f"{result}.w", rows.T), self._constant(f"{result}.s", scales)]
        after_gelu = tokens in self._producers and self._producers[tokens].op_type == "Gelu"
        before_gelu = any(reader.op_type == "Gelu" for reader in self._consumers[result])
        if bias and (after_gelu or before_gelu):
            peaks = self._peaks(tokens, result, after_gelu)
            levelled = self._add("Div", [tokens, peaks], f"{result}.levelled")
            product = self._product([levelled, *weights], f"{result}.product")
            self._add("Add", [self._add("Mul", [product, peaks], f"{result}.full"), bias], result)
        else:
            self._product([tokens, *weights, "", bias], result)
        return True

    def _product(self, inputs: list[str], output: str) -> str:
        return self._add("DynamicQuantizeMatMul", inputs, output, "com.microsoft")

    def _peaks(self, tokens: str, name: str, after_gelu: bool) -> str:
        sizes = tokens if after_gelu else self._add("Abs", [tokens], f"{name}.sizes")
        last_axis = self._constant("int8.last_axis", np.array([-1], np.int64))
        largest = self._add("ReduceMax", [sizes, last_axis], f"{name}.largest")
        floor = self._constant("int8.floor", np.array(_GELU_DIP, np.float32))
        return self._add("Max", [largest, floor], f"{name}.peaks")


def to_int8(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = _Int8Graph(model.graph)
    quantised = rebuilt(model, graph.nodes, list(graph.tensors.values()))
    quantised.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return quantised
