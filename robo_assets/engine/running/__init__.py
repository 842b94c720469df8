"""One run: handing items to workers, publishing what comes back, and the last step."""
