"""LeRobot 2.0, 2.1 and 3.0. Files are opened by `parquet`, `metadata` and `media.video`, and nowhere else."""
