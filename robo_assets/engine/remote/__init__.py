"""Raw data behind a URL, and uploads."""
