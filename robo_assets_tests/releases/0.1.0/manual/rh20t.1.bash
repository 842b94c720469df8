robo-assets build rh20t
robo-assets status rh20t
