"""Frozen copies of what is built: taking, keeping, comparing and uploading them."""
