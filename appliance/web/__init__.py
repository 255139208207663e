"""The HTTP server and the web UI."""
