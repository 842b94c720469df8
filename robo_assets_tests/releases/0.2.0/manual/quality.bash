robo-assets build episodes --steps rows,measures

robo-assets plan episodes --set 'limits={idle_start_seconds={max=0.2}}'
