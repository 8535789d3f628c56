"""Fault modes, predictions and waveform features."""
