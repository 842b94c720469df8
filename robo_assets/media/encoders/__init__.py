"""Models that turn frames into latents, and instructions into embeddings."""
