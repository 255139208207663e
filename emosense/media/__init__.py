"""Decoding of image and video files to greyscale frames, and their orientation."""
