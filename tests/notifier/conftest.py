from tests.transports.conftest import mosquitto  # noqa: F401
