"""One PyTorch module -> one ONNX graph with a dynamic batch and its weights' own names."""

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from restht_deploy.models.attention import MASKED

OPSET = 20


def trace(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], batches: Sequence[str]
) -> onnx.ModelProto:
    """`batches` names the first axis of each input; equal names mean equal sizes."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists optional packages
    axes = {name: torch.export.Dim(name) for name in batches}
    shapes = torch.export.ShapesCollection()
    for tensor, name in zip(inputs.values(), batches, strict=True):
        shapes[tensor] = {0: axes[name]}
    arguments = tuple(inputs.values())
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            arguments,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=shapes.dynamic_shapes(module, arguments),
            opset_version=OPSET,
            optimize=False,  # it would rename and transpose weights, which are filled in by name
            verbose=False,
        )
    assert program is not None
    weights = set(module.state_dict())
    onnxscript.optimizer.fold_constants(
        program.model,
        onnx_shape_inference=True,
        should_fold=lambda node: (
            False if any(value and value.name in weights for value in node.inputs) else None
        ),
    )
    onnxscript.optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    graph = model.graph
    # Metadata holds stack traces, with paths of the machine that exported.
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    _soften_masks(graph)
    return model


def _soften_masks(graph: onnx.GraphProto) -> None:
    """`transformers` masks attention with float32's minimum, which FP16 cannot hold."""
    constants = [a.t for node in graph.node for a in node.attribute if a.type == a.TENSOR]
    for tensor in [*constants, *graph.initializer]:
        if tensor.data_type == tensor.FLOAT and math.prod(tensor.dims) == 1:
            value = onnx.numpy_helper.to_array(tensor)
            if value.item() <= torch.finfo(torch.float32).min:
                tensor.CopyFrom(
                    onnx.numpy_helper.from_array(np.full_like(value, MASKED), tensor.name)
                )
