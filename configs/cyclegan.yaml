# CycleGAN as released (Zhu et al., ICCV 2017): 200 epochs of horse2zebra at 256 px. See docs/two-domain.md.
seed_everything: 0
model:
  class_path: lightning_modules.CycleGAN
  init_args:
    cycle_weight: 10
    identity_weight: 5
    learning_rate: 2.0e-4
    decay_step: 133400  # 100 × the 1,334 images of the larger domain
data:
  class_path: datamodules.TwoDomains
  init_args:
    root: data/horse2zebra
    batch_size: 1
    image_size: 256
    zoom: 1.1171875  # 286 / 256
    squash: true
trainer:
  devices: 1
  max_steps: 266800
  val_check_interval: 5000
