"""Hardware access and the integer kernels: frame capture, GPIO and the board."""
