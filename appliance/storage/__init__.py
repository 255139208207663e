"""The formats in the state directory, with their migrations, quarantine, retention and retries.

No store is thread-safe. The daemon loads each at start-up; after that, only the worker thread uses it.
"""
