"""`kpcamon publish`: a history → MQTT messages."""
