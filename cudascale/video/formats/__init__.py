"""Knowledge of codecs, containers and PyAV, with no input or output."""
