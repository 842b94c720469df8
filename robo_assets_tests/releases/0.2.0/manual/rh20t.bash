robo-assets build rh20t
robo-assets status rh20t

mkdir -p rdt-train
(cd out/rh20t && xargs -a splits/train.txt cp --parents --link --force -t "$OLDPWD/rdt-train")

python -c 'from robo_assets.readers.rh20t import rh20t_episodes, rh20t_steps

for batch in rh20t_steps("out/rh20t", "train", seed=0).batch(8).take(1):
    print(batch["image"].shape, batch["joint"].shape)

for episode in rh20t_episodes("out/rh20t", "val"):
    print(episode["id"].numpy(), sum(1 for _ in episode["steps"]))
'
