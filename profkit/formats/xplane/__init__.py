"""The protobuf files of the JAX and TensorFlow 2 profiler."""
