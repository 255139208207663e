"""Errors, atomic file writes, value validation and optional dependencies."""
