"""`refiner_zarr.py ROOT WORKERS OUT`: Push-T to LeRobot with macrodata-refiner, at its default codec, MPEG-4."""

import sys

import refiner

if __name__ == "__main__":
    root, workers, out = sys.argv[1:]
    arrays = {"action": "data/action", "observation.state": "data/state", "frames": "data/img"}
    (
        refiner.read_zarr(root, arrays=arrays, row_ends="meta/episode_ends", index_column="id", num_shards=int(workers))
        .map(lambda row: row.update(frames=row["frames"].astype("uint8"), task="Move it."))
        .to_robot_rows(episode_id_key="id", task_key="task", fps=10, video_keys={"observation.images.img": "frames"})
        .write_lerobot(out)
        .launch_local(name="pusht", num_workers=int(workers), rundir=f"{out}/.run")
    )
