"""Converts frames to face results and label transitions: detection, tracking, classification, smoothing."""
