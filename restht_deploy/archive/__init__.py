"""Subtitling one file or thousands, on this machine or a Ray cluster."""
