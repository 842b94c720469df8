robo-assets plan droid --set 'size=[96, 160]'
