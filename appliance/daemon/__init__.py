"""Constructs and connects the service and its outputs, and runs the frame loop under systemd."""
