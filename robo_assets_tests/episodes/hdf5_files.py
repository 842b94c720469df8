"""Small HDF5 files in each layout, stored as the layout's own writer stores them.

Every camera sees `scene`, which is red above and green below when it is shown right.
"""

import json

import cv2
import h5py
import numpy as np

ALOHA_CAMERAS = ("cam_high", "cam_left_wrist")
RDT_TEXTS = "expanded_instruction_gpt-4-turbo.json"


def scene(rows, seed=0, size=(48, 64)):
    """RGB frames with a white bar that moves, and a blue patch at the top left."""
    height, width = size
    frames = np.empty((rows, height, width, 3), np.uint8)
    frames[:, : height // 2], frames[:, height // 2 :] = (200, 30, 30), (30, 180, 30)
    frames[:, : height // 4, : width // 4] = (30, 30, 200)
    for row, frame in enumerate(frames):
        frame[height // 2 - 2 : height // 2 + 2, : (seed * 5 + row * 3) % width] = 255
    return frames


def numbers(seed, *shape, dtype="f8"):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(dtype)


def write_aloha(path, rows=8, seed=0, jpeg=None, mobile=False, cameras=ALOHA_CAMERAS, size=(48, 64)):
    """`jpeg` is how compressed frames are kept: "padded", "strings" or "vlen"."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs["sim"], file.attrs["compress"] = False, bool(jpeg)
        for at, name in enumerate(("observations/qpos", "observations/qvel", "observations/effort", "action")):
            file.create_dataset(name, (rows, 14), "f4")[...] = numbers([seed, at], rows, 14)
        if mobile:
            file["base_action"] = numbers([seed, 9], rows, 2, dtype="f4")
        lengths = []
        for at, camera in enumerate(cameras):
            name, frames = f"observations/images/{camera}", scene(rows, seed + at, size)
            if not jpeg:
                file.create_dataset(name, data=frames, chunks=(1, *size, 3))
                continue
            # RGB, to an encoder that takes it for BGR.
            images = [cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 50])[1].ravel() for frame in frames]
            lengths.append([len(image) for image in images])
            if jpeg == "padded":
                file[name] = np.stack([np.pad(image, (0, max(lengths[-1]) + 9 - len(image))) for image in images])
            elif jpeg == "strings":
                file[name] = np.array([image.tobytes() for image in images])
            else:
                array = file.create_dataset(name, (rows,), h5py.vlen_dtype(np.uint8))
                for row, image in enumerate(images):
                    array[row] = image
        if jpeg == "padded":
            file["compress_len"] = np.array(lengths, "f4")
    return path


def write_aloha_task(folder, episodes=3, **options):
    for number in range(episodes):
        write_aloha(folder / f"episode_{number}.hdf5", 8 + number, number, **options)
    return folder


def write_rdt_task(folder, episodes=2, jpeg="strings"):
    write_aloha_task(folder, episodes, jpeg=jpeg, mobile=True, cameras=(*ALOHA_CAMERAS, "cam_right_wrist"))
    for path in folder.glob("*.hdf5"):
        with h5py.File(path, "a") as file:
            file["instruction"] = "Pour water into the mug."
    texts = {"instruction": "Pour water.", "simplified_instruction": ["Pour."], "expanded_instruction": ["Lift, pour."]}
    (folder / RDT_TEXTS).write_text(json.dumps(texts))
    return folder


def write_robomimic(path, demos=(0, 1, 2, 10), images=True, control_freq=20, valid=(2,), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        arguments = {"control_freq": control_freq, "controller_configs": {"type": "OSC_POSE", "control_delta": True}}
        file.create_group("data").attrs["env_args"] = json.dumps({"env_name": "Lift", "env_kwargs": arguments})
        for number in demos:
            demo, rows = _demo(file, number, seed)
            widths = {"robot0_eef_pos": 3, "robot0_eef_quat": 4, "robot0_gripper_qpos": 2, "object": 10}
            for at, (key, width) in enumerate(widths.items()):
                values = numbers([seed, number, at + 2], rows + 1, width)
                demo[f"obs/{key}"], demo[f"next_obs/{key}"] = values[:-1], values[1:]
            for at, key in enumerate(("agentview_image", "robot0_eye_in_hand_image") if images else ()):
                demo.create_dataset(f"obs/{key}", data=scene(rows, number + at, (84, 84)), compression="gzip")
            demo["rewards"], demo["dones"] = np.linspace(0, 1, rows), np.arange(rows) // (rows - 1)
        masks = {"train": [number for number in demos if number not in valid], "valid": valid, "better": demos[:1]}
        for name, members in masks.items():
            file[f"mask/{name}"] = np.array([f"demo_{number}" for number in members], "S")
    return path


def write_libero(path, demos=(0, 1, 2), instruction="open the top drawer", seed=0):
    """Without `instruction`, OpenVLA's copy, which has no attributes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        if instruction:
            data.attrs["problem_info"] = json.dumps({"language_instruction": instruction})
            data.attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
            data.attrs["macros_image_convention"] = "opengl"
        for number in demos:
            demo, rows = _demo(file, number, seed)
            for at, (key, width) in enumerate({"ee_states": 6, "gripper_states": 2, "joint_states": 7}.items()):
                demo[f"obs/{key}"] = numbers([seed, number, at + 2], rows, width)
            demo["obs/ee_pos"], demo["obs/ee_ori"] = np.hsplit(demo["obs/ee_states"][()], 2)
            for at, key in enumerate(("agentview_rgb", "eye_in_hand_rgb")):
                demo[f"obs/{key}"] = scene(rows, number + at, (64, 64))[:, ::-1]
            demo["rewards"] = demo["dones"] = (np.arange(rows) // (rows - 1)).astype("u1")
    return path


OTHER_SETTINGS = {"fps": 15, "state_columns": ["arm/joints", "arm/grip"], "action_columns": ["command"]}


def write_other(path, rows=8, seed=0):
    """A lab's own layout, which needs `OTHER_SETTINGS`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["arm/joints"], file["arm/grip"] = numbers([seed, 0], rows, 6), numbers([seed, 1], rows)
        file["command"], file["intrinsics"] = numbers([seed, 2], rows, 7), np.eye(3)
        file["phase"] = ["reach"] * (rows - 1) + ["grasp"]
        file["front/rgb"], file["wrist/rgb"] = scene(rows, seed), scene(rows, seed + 1).transpose(0, 3, 1, 2)
        file["front/depth"] = np.full((rows, 48, 64), 900, "u2")
        file.attrs["instruction"], file.attrs["success"] = "Stack the cups", True
    return path


def _demo(file, number, seed):
    demo, rows = file.create_group(f"data/demo_{number}"), 6 + number % 5
    demo.attrs["num_samples"], demo.attrs["model_file"] = rows, "<mujoco/>"
    demo["actions"], demo["states"] = numbers([seed, number, 0], rows, 7), numbers([seed, number, 1], rows, 20 + seed)
    return demo, rows
