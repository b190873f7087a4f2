"""The frame index: where each frame is, and how to reach its packets."""
