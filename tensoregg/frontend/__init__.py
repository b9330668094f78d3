"""Front ends: NumPy functions, ONNX models and index expressions become graphs of terms."""
