"""The product: command line, settings, pipeline, events and outputs."""
