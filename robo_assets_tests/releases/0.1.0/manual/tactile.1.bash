robo-assets build tactile
