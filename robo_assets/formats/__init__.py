"""Bytes on disk that several kinds need. Knows no dataset."""
