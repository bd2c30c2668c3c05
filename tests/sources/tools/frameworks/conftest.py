from tests.support.frameworks import disable_telemetry, server  # noqa: F401
