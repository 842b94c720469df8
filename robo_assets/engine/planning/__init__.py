"""What each item needs, and why. It only stats, takes no lock and writes nothing."""
