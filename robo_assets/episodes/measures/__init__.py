"""What is measured of each episode. Measures rank; only the user's filters reject."""
