"""`Writer`, which makes a video file from the caller's own pictures."""
