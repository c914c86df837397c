# A narrow StarGAN at 64 px that learns on two CPU cores in minutes.
seed_everything: 0
model:
  class_path: lightning_modules.StarGAN
  init_args:
    width: 8
    blocks: 2
    discriminator_width: 8
    discriminator_depth: 4
    discriminator_updates: 1
    learning_rate: 1.0e-3
    ema_decay: 0.98
data:
  class_path: datamodules.CelebA
  init_args:
    root: data/celeba
    preferred_attributes: [Black_Hair, Blond_Hair, Brown_Hair, Bangs, Eyeglasses, Mouth_Slightly_Open, Mustache]
    batch_size: 4
    image_size: 64
    num_workers: 0
trainer:
  accelerator: cpu
  devices: 1
  precision: 32-true
  max_steps: 4000
  val_check_interval: 1000
evaluation:
  samples: 500
  judge_steps: 1000
  backbone: resnet18.a1_in1k
  backbone_size: 64
