"""Models that turn frames into latents."""
