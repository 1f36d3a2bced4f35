"""Datasets and a recipe -> a checkpoint, and its scores."""
