"""TensorFlow Lite files, with the results of LiteRT's reference kernels."""

IDENTIFIER = b"TFL3"  # At byte 4 of a file.
