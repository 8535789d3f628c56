"""Commands that listen to the broker beside the service."""
