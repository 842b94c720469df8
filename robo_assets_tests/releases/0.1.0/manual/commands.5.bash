robo-assets status droid --json
