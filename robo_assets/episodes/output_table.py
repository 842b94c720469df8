"""Each output's name and its class. It imports nothing, so that the settings and `--help` can list them."""

OUTPUTS = {
    "lerobot": "robo_assets.episodes.outputs.lerobot.output:LeRobot",
    "lerobot_v21": "robo_assets.episodes.outputs.lerobot.output:LeRobot",
    "rlds": "robo_assets.episodes.outputs.rlds.output:Rlds",
    "ctrl_world": "robo_assets.episodes.outputs.ctrl_world.output:CtrlWorld",
}
