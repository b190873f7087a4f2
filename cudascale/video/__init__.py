"""Video files: reading them, and rescaling them so that only pixels change."""
