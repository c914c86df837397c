# For configs/cyclegan.yaml or configs/small/cyclegan.yaml: our discriminator on frozen features. See docs/variants.md.
model:
  class_path: lightning_modules.ProjectedCycleGAN
  init_args:
    discriminator_width: 64
    cycle_weight: 10
    identity_weight: 5
    pool_size: 0
    learning_rate: 1.0e-3
