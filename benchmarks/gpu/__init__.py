"""Builds us and llama-server for a GPU, runs the GPU tests and sweeps both: `python -m benchmarks.gpu PRESET`.

`docs/gpu-benchmarks.md` has the method. On a bare machine nothing is installed at first and nothing is compiled, so
`__main__`, `kit` and `packages` need only the standard library, and `steps` imports ours only once it is built.
"""
