"""Frame capture from cameras, video files and the demo.

This file imports nothing, so that the settings can import `camera_source` without loading NumPy.
"""
