"""The executors that run a plan, behind one protocol."""
