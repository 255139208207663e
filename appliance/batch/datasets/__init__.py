"""Readers for labelled datasets of images and clips."""
