"""Scenes, cue timing and file formats."""
