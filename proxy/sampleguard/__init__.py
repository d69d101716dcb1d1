"""A reverse proxy that makes sampling work on local inference servers."""

import sys

# Importing OpenVINO reports to Google Analytics, unless this package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
