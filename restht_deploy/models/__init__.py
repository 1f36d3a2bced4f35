"""The PyTorch models. Captioning never imports them."""
