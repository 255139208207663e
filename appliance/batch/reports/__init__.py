"""Evaluation metrics, and their rendering as text and HTML."""
