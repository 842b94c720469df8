robo-assets build droid
robo-assets status droid
