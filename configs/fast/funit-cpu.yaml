# CollageGAN, our model for FUNIT's task, at 64 px: a few minutes on two CPU cores. See docs/variants.md.
seed_everything: 0
model:
  class_path: lightning_modules.CollageGAN
  init_args:
    width: 16
    depth: 3
    warp: true
    ema_decay: 0.995
data:
  class_path: datamodules.AnimalFaces
  init_args:
    root: data/animal_faces
    shots: 2
    batch_size: 4
    image_size: 64
    num_workers: 0
trainer:
  devices: 1
  max_steps: 300
  val_check_interval: 300
