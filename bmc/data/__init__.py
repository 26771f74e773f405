"""Images as pixels, with stable ids and labels. Knows nothing of models or methods."""
