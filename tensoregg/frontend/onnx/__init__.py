"""ONNX models as terms.

file ─> ModelProto ─> Model ─> Graph
    files        reader    importer, operators/
"""
