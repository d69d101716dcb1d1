"""A real OpenVINO GenAI pipeline behind a naive server, to show the faults and their fixes."""
