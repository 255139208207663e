"""One module per expression method, and the classifiers and optical flow that they share."""
