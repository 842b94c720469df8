"""LeRobot 2.1 with the latents that LingBot-VA trains on."""
