"""Personalizes a model to one user's expressions on the device. It needs only NumPy, and stores no images."""
