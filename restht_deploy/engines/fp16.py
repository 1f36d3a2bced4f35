"""FP32 graph -> a graph whose matrix products run in FP16.

TensorRT takes its precision from the graph. Only the layers' products and convolutions, which are
nearly all of the time and weights, go to FP16, with what merely reshapes or biases their results.
The residual stream, LayerNorm and Softmax, where FP16 overflows, stay in FP32, as do the graph's
inputs and outputs and any scores that are ranked.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from restht_deploy.engines.graphs import consumers, rebuilt

_PRODUCTS = {"MatMul", "Gemm", "Conv"}
_FOLLOWERS = {"Reshape", "Transpose", "Split", "Slice", "Squeeze", "Unsqueeze", "Gelu", "Relu"}


class _Fp16Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._consumers = consumers(graph)
        self._transposed = {
            node.output[0]: node
            for node in graph.node
            if node.op_type == "Transpose" and node.input[0] in self.tensors
        }
        self._halves: dict[str, str] = {}  # a value's name -> that of its FP16 form
        self._computed_in_half: set[str] = set()
        for node in graph.node:
            if floats := self._inputs_to_halve(node):
                self._add_in_half(node, floats)
            else:
                self.nodes.append(node)

    def _inputs_to_halve(self, node: onnx.NodeProto) -> int:
        """How many leading inputs `node` takes in FP16; 0 leaves it in FP32."""
        if node.op_type in _PRODUCTS:
            return 0 if self._is_ranked(node) else len(node.input)
        if not node.input or node.input[0] not in self._computed_in_half:
            return 0
        if node.op_type == "Add" and node.input[1] in self.tensors:
            return 2
        return int(node.op_type in _FOLLOWERS)

    def _is_ranked(self, node: onnx.NodeProto) -> bool:
        return any(reader.op_type == "TopK" for reader in self._consumers[node.output[0]])

    def _add_in_half(self, node: onnx.NodeProto, floats: int) -> None:
        inputs = [*map(self._half, node.input[:floats]), *node.input[floats:]]
        self._add_copy(node, inputs)
        for name in node.output:
            self._computed_in_half.add(name)
            # Pruned later, unless something reads the value in FP32.
            self._cast(self._halves[name], name, TensorProto.FLOAT)

    def _add_copy(self, node: onnx.NodeProto, inputs: list[str]) -> None:
        self._halves |= {name: f"{name}.half" for name in node.output}
        copy = helper.make_node(node.op_type, inputs, [self._halves[n] for n in node.output])
        copy.attribute.extend(node.attribute)
        self.nodes.append(copy)

    def _cast(self, source: str, target: str, to: int) -> None:
        self.nodes.append(helper.make_node("Cast", [source], [target], to=to))

    def _half(self, name: str) -> str:
        if name in self._halves:
            return self._halves[name]
        half = self._halves[name] = f"{name}.half"
        if name in self.tensors:
            array = numpy_helper.to_array(self.tensors[name]).astype(np.float16)
            self.tensors[half] = numpy_helper.from_array(array, half)
        elif transpose := self._transposed.get(name):
            self._add_copy(transpose, [self._half(transpose.input[0])])
        else:
            self._cast(name, half, TensorProto.FLOAT16)
        return half


def to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = _Fp16Graph(model.graph)
    return rebuilt(model, graph.nodes, list(graph.tensors.values()))
