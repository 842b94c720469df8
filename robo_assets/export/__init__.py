"""One split of a snapshot as a folder to publish. It works from the trainer's files, and needs no raw data."""
