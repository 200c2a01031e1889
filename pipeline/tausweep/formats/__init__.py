"""Reads and writes other tools' files, with a folder or a module for each format."""
