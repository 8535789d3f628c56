"""Sparkplug B: `wire` parses a message, `order` puts it in sequence, `device` reads it, and `host` leads."""
