"""User calibration, which the web UI and the command line call a lesson.

`CalibrationManager` is the interface for other threads. The session lives on the frame loop, in
`SessionCoordinator`; fitting and saving run on the worker.
"""
