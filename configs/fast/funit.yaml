# CollageGAN, our model for FUNIT's task, at the paper's size, for one GPU. See docs/variants.md.
# It is funit-cpu.yaml made larger, and these sizes are unmeasured.
seed_everything: 0
model:
  class_path: lightning_modules.CollageGAN
  init_args:
    width: 32
    depth: 4
    discriminator_width: 128
    discriminator_size: 128
    warp: true
    ema_decay: 0.995
data:
  class_path: datamodules.AnimalFaces
  init_args:
    root: data/animal_faces
    shots: 2
    batch_size: 32
    image_size: 128
trainer:
  devices: 1
  max_steps: 5000
  val_check_interval: 1000
