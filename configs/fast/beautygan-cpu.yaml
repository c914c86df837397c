# GlazeGAN, our model for BeautyGAN's task, at 256 px: minutes on two CPU cores. See docs/variants.md.
seed_everything: 0
model:
  class_path: lightning_modules.GlazeGAN
  init_args:
    width: 8
    region_size: 128
    warp_eyes: true
    feature_skips: true
    mouth_width: 12
    teeth_weight: 0.45
    seam_weight: 25
    loss_size: 128
    discriminator_width: 16
    discriminator_size: 64
    generator_optimizer: {class_path: torch.optim.Adam, init_args: {lr: 0.005, betas: [0.9, 0.99], fused: true}}
    ema_decay: 0.99
data:
  class_path: datamodules.MakeupTransfer
  init_args:
    root: data/mt
    flip: true
    augmentations:  # so that a few dozen faces teach where the regions are
    - class_path: albumentations.Affine
      init_args: {scale: [0.85, 1.15], translate_percent: [-0.06, 0.06], rotate: [-12, 12], border_mode: 1, p: 1}
    - class_path: albumentations.ColorJitter
      init_args: {brightness: [0.8, 1.15], contrast: [0.85, 1.15], saturation: [0.7, 1.3], hue: [-0.02, 0.02], p: 0.8}
    batch_size: 2
    image_size: 256
    num_workers: 0
trainer:
  devices: 1
  max_steps: 1200
  val_check_interval: 400
