"""The Open Inference Protocol, which Triton, KServe and MLServer speak, with Triton's extensions."""
