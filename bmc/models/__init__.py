"""A network with its preprocessing and class names, by name or from a checkpoint."""
