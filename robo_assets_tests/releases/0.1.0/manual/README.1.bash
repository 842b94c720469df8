robo-assets plan     # what would be built and why, and the disk that it needs
robo-assets build    # builds what is missing or stale; the run shows in the UI
robo-assets status   # counts per step, and each reject with its reason
