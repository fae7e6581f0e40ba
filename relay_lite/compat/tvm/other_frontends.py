"""Relay's importers for the formats that relay_lite does not read. Each says what to do instead."""

from collections.abc import Callable
from typing import Any, NoReturn

from relay_lite.errors import UnsupportedError


def _left_out(name: str, converter: str = "") -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        way = f", such as with {converter}," if converter else ""
        raise UnsupportedError(
            f"{name} is not supported; convert the model to ONNX{way} and use from_onnx"
        )

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


from_caffe = _left_out("from_caffe")
from_caffe2 = _left_out("from_caffe2")
from_coreml = _left_out("from_coreml")
from_darknet = _left_out("from_darknet")
from_keras = _left_out("from_keras", "tf2onnx")
from_mxnet = _left_out("from_mxnet")
from_oneflow = _left_out("from_oneflow")
from_paddle = _left_out("from_paddle", "paddle2onnx")
from_tensorflow = _left_out("from_tensorflow", "tf2onnx")
from_tflite = _left_out("from_tflite", "tf2onnx")
