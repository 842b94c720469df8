"""`refiner_mcap.py BAG OPTIONS OUT`: a bag to LeRobot with macrodata-refiner, by x264 with these options in JSON."""

import json
import sys

import refiner

if __name__ == "__main__":
    bag, options, out = sys.argv[1:]
    cameras = {f"cam{number}": f"/cam{number}/compressed" for number in range(3)}
    fields = {"state": "/joint_states.position", "action": "/joint_commands.position"}
    (
        refiner.read_mcap(bag, fields=fields, videos=cameras, sync_primary="cam0", sync_method="hold", fps=30)
        .map(lambda row: row.update(task="Move it."))
        .to_robot_rows(
            task_key="task",
            fps=30,
            nested_frames_key="records",
            state_key="state",
            video_keys={f"observation.images.{name}": f"videos/{name}" for name in cameras},
        )
        .write_lerobot(out, codec="libx264", encoder_options=json.loads(options))
        .launch_local(name="bag", num_workers=1, rundir=f"{out}/.run")
    )
