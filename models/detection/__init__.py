"""Face detection, landmark localization and face geometry."""
