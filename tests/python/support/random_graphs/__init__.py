"""Seeded random graphs, each checked against ONNX Runtime, finite differences and itself.

`python -m support.random_graphs --help`, in tests/python, describes the long run.
"""
