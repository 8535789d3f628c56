"""The gateway half of kpcamon: MQTT in, Prometheus out."""

__version__ = "0.3.0"
