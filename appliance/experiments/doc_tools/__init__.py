"""Tools that update this repository's documentation. This package is excluded from the wheel."""
