"""Runs int8 LiteRT networks: the verifier, the expression backbone and the frame network."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from emosense.common.errors import EmosenseError
from emosense.firmware.kernels import ImagePyramid
from emosense.models.detection.geometry import RotatedBox
from emosense.models.detection.input_specs import EXPRESSION_INPUT_SPEC

_load_counter = count()


@contextmanager
def _suppress_delegate_log() -> Iterator[None]:
    """Redirect stderr during the first load, when LiteRT logs its delegate. No option disables that line."""
    if next(_load_counter):
        yield
        return
    with os.fdopen(os.dup(2), "wb") as saved_stderr, Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved_stderr.fileno(), 2)


class Int8Model:
    """Not thread-safe. An output dequantizes to `scale * (output - zero_point)`."""

    def __init__(self, tflite: bytes, input_shape: tuple[int, int]) -> None:
        try:
            self._interpreter = Interpreter(model_content=tflite, num_threads=1)
            with _suppress_delegate_log():
                self._interpreter.allocate_tensors()
            self._interpreter.invoke()  # after which the tensors no longer move
            (input_tensor,) = self._interpreter.get_input_details()
            (output_tensor,) = self._interpreter.get_output_details()
        except (ValueError, RuntimeError) as error:
            raise EmosenseError(f"the network is corrupt: {error}") from error
        expected_shape = [1, *input_shape, 1]
        if (
            input_tensor["shape"].tolist() != expected_shape
            or len(output_tensor["shape"]) != 2
            or input_tensor["dtype"] != np.int8
            or output_tensor["dtype"] != np.int8
        ):
            actual = " to ".join(
                f"{np.dtype(tensor['dtype'])}{tensor['shape'].tolist()}"
                for tensor in (input_tensor, output_tensor)
            )
            raise EmosenseError(f"the network maps {actual}, expected int8{expected_shape} to int8[1, n]")
        self.output_size = int(output_tensor["shape"][1])
        self.scale, self.zero_point = output_tensor["quantization"]
        self._input, self._output = map(self._map_tensor, (input_tensor["index"], output_tensor["index"]))

    def _map_tensor(self, index: int) -> memoryview:
        """Return the memory of a tensor. LiteRT's own views must be created again for each run."""
        array = self._interpreter.tensor(index)()
        return memoryview((ctypes.c_char * array.size).from_address(array.ctypes.data)).cast("B")

    def run_on_patch(self, patch: bytes) -> bytes:
        """Return the int8 output for the int8 pixels `patch`."""
        self._input[:] = patch
        self._interpreter.invoke()
        return self._output.tobytes()

    def run(self, patch: NDArray[np.int8]) -> NDArray[np.int8]:
        """Return the result of `run_on_patch` as an array."""
        return np.frombuffer(self.run_on_patch(patch.tobytes()), np.int8)


class Network(Int8Model):
    """An expression backbone, whose input is one square patch of an image."""

    def __init__(self, tflite: bytes) -> None:
        super().__init__(tflite, (EXPRESSION_INPUT_SPEC.side, EXPRESSION_INPUT_SPEC.side))
        self._patch = b""

    def run_on_box(
        self, image: ImagePyramid, rotated_box: RotatedBox, stretch: float = 1.0
    ) -> NDArray[np.int8]:
        """`stretch` is as in `ImagePyramid.extract_patch`."""
        self._patch = image.extract_patch(rotated_box, EXPRESSION_INPUT_SPEC, stretch)
        return np.frombuffer(self.run_on_patch(self._patch), np.int8)

    def average_with_mirror(self, output: NDArray[np.int8]) -> NDArray[np.int8]:
        """Average `output`, from the last `run_on_box`, with the output for that patch's horizontal flip."""
        flipped = np.frombuffer(self._patch, np.int8).reshape(-1, EXPRESSION_INPUT_SPEC.side)[:, ::-1]
        total = self.run(flipped).astype(np.int16) + output
        return np.asarray(total >> 1, np.int8)
