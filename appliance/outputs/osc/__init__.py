"""The OSC output: each frame's faces over UDP."""
