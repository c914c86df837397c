# BrushGAN, our model for STGAN's task, at 64 px: about an hour on one CPU core. See docs/variants.md.
seed_everything: 0
model:
  class_path: lightning_modules.BrushGAN
  init_args:
    width: 16
    depth: 4
    discriminator_size: 96
    attribute_weight: 2
    edit_weight: 1
    locality_weight: 0.7
    ema_decay: 0.998
    generator_schedule: &falling
      class_path: torch.optim.lr_scheduler.LinearLR
      init_args: {start_factor: 1, end_factor: 0.3, total_iters: 6000}
    discriminator_schedule: *falling
data:
  class_path: datamodules.CelebA
  init_args:
    root: data/celeba
    preferred_attributes: [Black_Hair, Blond_Hair, Brown_Hair, Bangs, Eyeglasses, Mouth_Slightly_Open, Mustache]
    balanced: true
    flip: true
    batch_size: 8
    image_size: 64
    num_workers: 0
trainer:
  devices: 1
  max_steps: 6000
  val_check_interval: 2000
