"""The model as its files define it. Only a child process imports this, and so OpenVINO."""
