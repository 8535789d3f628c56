"""MQTT messages → samples. No sockets and no clocks: `router.Router` is the way in."""
