"""Workloads with seeded weights, for trying and measuring the executors with no download."""

from relay_lite.testing import resnet

__all__ = ["resnet"]
