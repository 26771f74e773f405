"""The paper's two training recipes: resumable, on one device or several."""
