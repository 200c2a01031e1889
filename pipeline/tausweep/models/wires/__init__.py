"""Holds one module for each API through which a model is reached."""
