"""Input discovery, processing and output for `emosense analyze` and `emosense.analyze`."""
