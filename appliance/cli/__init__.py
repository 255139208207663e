"""The command line. `cli.main` is the entry point, and each command's module exports it as `command`."""
