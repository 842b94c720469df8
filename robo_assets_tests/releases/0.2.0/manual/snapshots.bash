robo-assets snapshot v1 droid
robo-assets snapshots droid

robo-assets build droid --set group_by=building --set 'val_groups=["building 1"]'
robo-assets diff v1 droid

robo-assets push v1 backup/droid droid
