"""Each output's name and its class. It imports nothing, so that the settings and `--help` can list them."""

OUTPUTS = {
    "lerobot": "robo_assets.episodes.outputs.lerobot.output:LeRobotOutput",
    "lerobot_v21": "robo_assets.episodes.outputs.lerobot.output:LeRobotOutput",
    "rlds": "robo_assets.episodes.outputs.rlds.output:RldsOutput",
    "ctrl_world": "robo_assets.episodes.outputs.ctrl_world.output:CtrlWorld",
}
