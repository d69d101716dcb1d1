import sampleguard  # noqa: F401  It must come before OpenVINO, to turn off its usage reports.
