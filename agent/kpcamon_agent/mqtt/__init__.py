"""The link to the broker: connection, TLS, and the messages that wait to be scored."""
