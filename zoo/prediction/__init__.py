"""Running a model on pictures, videos and cameras."""
