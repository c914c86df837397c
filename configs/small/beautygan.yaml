# PaletteGAN, our variant of BeautyGAN, narrow at 64 px. It learns on two CPU cores in minutes.
# It is not the paper's model: see docs/beautygan.md.
seed_everything: 0
model:
  class_path: lightning_modules.PaletteGAN
  init_args:
    width: 8
    blocks: 2
    palette_regions: 6
    cycle_weight: 0  # a swap of colours undoes itself
    identity_weight: 0
    lips_weight: 4
    shadow_weight: 2
    skin_weight: 0.5
    background_weight: 100
    discriminator_width: 8
    discriminator_depth: 2
    perceptual_weight: 0  # off, unlike the paper, so that VGG16 need not be downloaded
    learning_rate: 1.0e-3
    ema_decay: 0.98
data:
  class_path: datamodules.MakeupTransfer
  init_args:
    root: data/mt
    flip: true
    batch_size: 2
    image_size: 64
    num_workers: 0
trainer:
  accelerator: cpu
  devices: 1
  precision: 32-true
  max_steps: 4000
  val_check_interval: 500
evaluation:
  samples: 500
  backbone: resnet18.a1_in1k
  backbone_size: 64
