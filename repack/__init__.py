"""Turn official PyPI CUDA wheels into conda packages."""
