"""The PyTorch recipe for the bundled weights. It runs from a clone and is not installed."""
