"""Code for the interpreters that have TVM, onnx or torch. It must run on Python 3.6."""
