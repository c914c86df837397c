# GlazeGAN, our model for BeautyGAN's task, at the paper's size, for one GPU. See docs/variants.md.
# It is beautygan-cpu.yaml made larger, and these sizes are unmeasured.
seed_everything: 0
model:
  class_path: lightning_modules.GlazeGAN
  init_args:
    width: 16
    region_size: 256
    warp_eyes: true
    feature_skips: true
    mouth_width: 24
    teeth_weight: 0.45
    seam_weight: 50
    discriminator_width: 32
    discriminator_size: 224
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
    batch_size: 8
    image_size: 256
trainer:
  devices: 1
  max_steps: 2000
  val_check_interval: 500
