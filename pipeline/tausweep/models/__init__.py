"""Calls models through one gateway, which caches, limits, retries and prices every call."""
