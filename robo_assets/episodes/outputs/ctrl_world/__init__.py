"""Ctrl-World's layout. The `droid` kind writes it with these same steps and functions."""
