"""Audio tracks: copied where the container will play them right, and otherwise filled or converted."""
