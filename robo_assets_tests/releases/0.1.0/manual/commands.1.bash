robo-assets plan --kind tactile --raw raw/tactile --out /tmp/tactile-trial --set val_share=0.3
