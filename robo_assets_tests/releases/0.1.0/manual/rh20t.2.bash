mkdir -p rdt-train
(cd out/rh20t && xargs -a splits/train.txt cp --parents --link --force -t "$OLDPWD/rdt-train")
