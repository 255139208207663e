"""The control socket, through which CLI commands communicate with a running daemon."""
