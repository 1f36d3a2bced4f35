"""The built-in model: one copy of its weights, and graphs that name them."""

from pathlib import Path

FOLDER = Path(__file__).parent
WEIGHTS = FOLDER / "weights.safetensors"
TOKENIZER = FOLDER / "tokenizer.json"
