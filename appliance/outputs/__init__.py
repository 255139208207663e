"""The consumers of state and events. Each runs on its own thread, so none can block the frame loop."""
