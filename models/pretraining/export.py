"""Quantises a network from `build_network` to int8 and serialises it as a LiteRT flatbuffer."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema
from torch import nn

from emosense.models.pretraining.networks import INPUT_SCALE
from emosense.models.pretraining.sample_set import Array


def _create_table(table_type: Any, **fields: Any) -> Any:
    table = table_type()
    vars(table).update(fields)
    return table


class GraphBuilder:
    """A chain of operators, each of which reads the previous one's output tensor."""

    def __init__(self, height: int, width: int) -> None:
        self._buffers = [schema.BufferT()]
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._operator_codes: list[int] = []
        self._output_scale = INPUT_SCALE
        self._output_index = self.add_tensor((1, height, width, 1), [INPUT_SCALE], 0)

    def add_tensor(
        self, shape: Sequence[int], scales: Sequence[float], zero_point: int, data: Array | None = None
    ) -> int:
        """Return the new tensor's index. It is a constant if `data` is given."""
        is_int32 = data is not None and data.dtype == np.int32
        if data is not None:
            self._buffers.append(_create_table(schema.BufferT, data=np.frombuffer(data.tobytes(), np.uint8)))
        quantization = _create_table(
            schema.QuantizationParametersT, scale=list(scales), zeroPoint=[zero_point] * len(scales)
        )
        self._tensors.append(
            _create_table(
                schema.TensorT,
                shape=list(shape),
                type=schema.TensorType.INT32 if is_int32 else schema.TensorType.INT8,
                buffer=0 if data is None else len(self._buffers) - 1,
                quantization=quantization,
            )
        )
        return len(self._tensors) - 1

    def add_operator(
        self, name: str, options_name: str, constants: list[int], output: int, **options: int
    ) -> None:
        code = getattr(schema.BuiltinOperator, name)
        if code not in self._operator_codes:
            self._operator_codes.append(code)
        self._operators.append(
            _create_table(
                schema.OperatorT,
                opcodeIndex=self._operator_codes.index(code),
                inputs=[self._output_index, *constants],
                outputs=[output],
                builtinOptionsType=getattr(schema.BuiltinOptions, options_name),
                builtinOptions=_create_table(getattr(schema, f"{options_name}T"), **options),
            )
        )
        self._output_index = output

    def add_layer(
        self, weight: Array, bias: Array, stride: int, activations: Array, limit: float | None
    ) -> None:
        """Add a convolution or a dense layer, whose output is linear within ±`limit`.

        With no `limit` it ends in a ReLU, and sample `activations` set its range.
        """
        weight_scales = np.maximum(np.abs(weight).reshape(len(weight), -1).max(1) / 127, 1e-6)
        bias_scales = weight_scales * self._output_scale
        constants = [
            self.add_tensor(
                weight.shape, weight_scales, 0, np.round(weight.T / weight_scales).T.astype(np.int8)
            ),
            self.add_tensor(bias.shape, bias_scales, 0, np.round(bias / bias_scales).astype(np.int32)),
        ]
        self._output_scale = limit / 127 if limit else float(np.quantile(activations, 0.99999)) / 255
        output = self.add_tensor((1, *activations.shape[1:]), [self._output_scale], 0 if limit else -128)
        activation = schema.ActivationFunctionType.NONE if limit else schema.ActivationFunctionType.RELU
        options = {"fusedActivationFunction": activation}
        if weight.ndim == 4:
            self.add_operator(
                "CONV_2D", "Conv2DOptions", constants, output, strideW=stride, strideH=stride, **options
            )
        else:
            self.add_operator("FULLY_CONNECTED", "FullyConnectedOptions", constants, output, **options)

    def serialize_model(self) -> bytes:
        subgraph = _create_table(
            schema.SubGraphT,
            tensors=self._tensors,
            operators=self._operators,
            inputs=[0],
            outputs=[self._output_index],
        )
        codes = [
            _create_table(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)
            for code in self._operator_codes
        ]
        model = _create_table(
            schema.ModelT, version=3, operatorCodes=codes, subgraphs=[subgraph], buffers=self._buffers
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def export_network(network: nn.Sequential, inputs: torch.Tensor, output_limit: float | None) -> bytes:
    """Return the int8 model, with activation ranges calibrated on `inputs`.

    Its outputs span ±`output_limit`. With None, the last layer is omitted and the outputs are the features.
    """
    layers, x = list(network.eval().requires_grad_(False)), inputs
    graph, block = GraphBuilder(*x.shape[2:]), layers[0].downscale_factor
    folded = graph.add_tensor((1, x.shape[2] // block, x.shape[3] // block, block**2), [INPUT_SCALE], 0)
    graph.add_operator("SPACE_TO_DEPTH", "SpaceToDepthOptions", [], folded, blockSize=block)
    for index, layer in enumerate(layers):
        if isinstance(layer, nn.Flatten):
            feature_map_shape = x.shape[1:]
        x = layer(x)
        if isinstance(layer, nn.ReLU):
            linear, norm = layers[index - 2 : index]
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            weight = (linear.weight.movedim(0, -1) * gain).movedim(-1, 0)
            if weight.ndim == 4:
                weight, stride = weight.movedim(1, -1), linear.stride[0]
            else:
                weight = weight.reshape(-1, *feature_map_shape).movedim(1, -1).flatten(1)
            bias = norm.bias - norm.running_mean * gain
            graph.add_layer(weight.numpy(), bias.numpy(), stride, x.movedim(1, -1).numpy(), None)
    if output_limit:
        graph.add_layer(layer.weight.numpy(), layer.bias.numpy(), 1, x.numpy(), output_limit)
    return graph.serialize_model()
