# UNIT as released (Liu et al., NeurIPS 2017): Yosemite's summer and winter at 256 px. See docs/two-domain.md.
seed_everything: 0
model:
  class_path: lightning_modules.UNIT
  init_args:
    reconstruction_weight: 10
    cycle_weight: 10
    kl_weight: 0.01
    learning_rate: 1.0e-4
data:
  class_path: datamodules.TwoDomains
  init_args:
    root: data/summer2winter_yosemite
    batch_size: 1
    image_size: 256
trainer:
  devices: 1
  max_steps: 1000000
  val_check_interval: 10000
