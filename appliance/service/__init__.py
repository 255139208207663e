"""The running sensor's state, event bus, health, settings manager and calibration.

The frame loop is the only writer of this state. Other threads submit commands to its `CommandQueue` and read
the immutable `Snapshot`. One `Worker` thread does the disk I/O and model fitting.
"""
