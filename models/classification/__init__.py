"""Expression classification: labels, the model file format, and the methods that score an aligned face."""
