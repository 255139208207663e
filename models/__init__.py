"""Face detection, expression classification, personalization and training."""

from pathlib import Path

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
