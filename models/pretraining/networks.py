"""Plain convolutional networks that quantise well, and their input normalisation."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn

INPUT_SCALE = 1 / 32  # real value of one int8 step of the input


class Architecture(NamedTuple):
    """A space-to-depth stem, 3x3 convolutions and two dense layers.

    The stem folds each block of pixels into channels, because int8 kernels waste most of their work on one.
    """

    input_shape: tuple[int, int]  # height and width in pixels
    block_pixels: int
    convolutions: Sequence[tuple[int, int]]  # output channels and stride
    feature_count: int
    output_count: int
    dropout: float = 0.0


def build_network(architecture: Architecture) -> nn.Sequential:
    block = architecture.block_pixels
    layers = [nn.PixelUnshuffle(block)]
    channels, (height, width) = block**2, (length // block for length in architecture.input_shape)
    for output_channels, stride in architecture.convolutions:
        # LiteRT's "same" padding is one-sided where a stride of 2 meets an even length.
        if stride == 2:
            layers.append(nn.ZeroPad2d((width % 2, 1, height % 2, 1)))
        layers += [
            nn.Conv2d(channels, output_channels, 3, stride, 2 - stride, bias=False),
            nn.BatchNorm2d(output_channels),
            nn.ReLU(True),
        ]
        channels, height, width = output_channels, -(-height // stride), -(-width // stride)
    layers += [
        nn.Flatten(),
        nn.Dropout(architecture.dropout),
        nn.Linear(channels * height * width, architecture.feature_count, bias=False),
        nn.BatchNorm1d(architecture.feature_count),
        nn.ReLU(True),
        nn.Linear(architecture.feature_count, architecture.output_count),
    ]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def normalize_patches(patches: torch.Tensor, margin: int) -> torch.Tensor:
    """Return float[n, 1, side, side]: `patches` as `ImagePyramid` normalises them, times INPUT_SCALE.

    The statistics exclude a border of `margin` pixels.
    """
    end = patches.shape[-1] - margin
    deviation, mean = torch.std_mean(patches[:, margin:end, margin:end], (1, 2), correction=0, keepdim=True)
    return (((patches - mean) * (32 / (deviation + 1.5))).round().clamp(-127, 127) * INPUT_SCALE)[:, None]


def run_network(network: nn.Sequential, inputs: torch.Tensor) -> torch.Tensor:
    """Return the outputs. The hidden layers run in bfloat16 on a device that is fast at it."""
    is_fast = inputs.is_cuda or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    with torch.autocast(inputs.device.type, torch.bfloat16, enabled=is_fast):
        features = network[1:-1](network[0](inputs).contiguous(memory_format=torch.channels_last))
    return network[-1](features.float())
