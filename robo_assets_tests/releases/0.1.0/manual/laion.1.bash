robo-assets build laion
