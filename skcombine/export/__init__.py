"""Exporting a fitted combiner to ONNX, to predict without Python."""

from skcombine.export._model import to_onnx

__all__ = ["to_onnx"]
