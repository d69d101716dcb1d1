"""The model as its files define it. Only a child process imports this, and so OpenVINO."""

import sys

# Importing OpenVINO reports to Google Analytics, unless this package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
