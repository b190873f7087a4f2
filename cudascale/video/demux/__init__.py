"""An input as packets on one timeline."""
