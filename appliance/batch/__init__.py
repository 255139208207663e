"""Batch processing of files: analysis, labelled datasets, evaluation and reports."""
