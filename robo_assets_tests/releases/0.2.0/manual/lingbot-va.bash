robo-assets convert raw/episodes out/pushing --to lerobot_v21 --set fps=10 --set instruction="Push the block."     --set vae=stand-in --set text_encoder=stand-in --set latent_frame_step=2
ls out/pushing/latents/chunk-000/observation.images.top

mkdir lingbot-train
cp -al out/pushing/{meta,data,videos,latents,empty_emb.pt} lingbot-train
