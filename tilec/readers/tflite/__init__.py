"""TensorFlow Lite files, with the results of LiteRT's reference kernels."""
