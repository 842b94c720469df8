robo-assets plan     # what would be built and why, and the disk that it needs
robo-assets build    # builds what is missing or stale; the run shows in the UI
robo-assets status   # counts per step, and each reject with its reason
robo-assets snapshot v1   # freezes it, in seconds and no space, for a trainer or a paper
