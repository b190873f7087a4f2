"""The plain data that the other folders exchange. No PyAV."""
