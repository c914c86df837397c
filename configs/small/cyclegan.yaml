# CycleGAN's networks, narrow at 64 px, at a higher rate and with heavier L1 terms. It learns on a CPU in minutes.
seed_everything: 0
model:
  class_path: lightning_modules.CycleGAN
  init_args:
    width: 16
    blocks: 2
    discriminator_width: 16
    discriminator_depth: 3
    cycle_weight: 15
    identity_weight: 10
    learning_rate: 1.0e-3
    decay_step: 4000
    ema_decay: 0.995
data:
  class_path: datamodules.TwoDomains
  init_args:
    root: data/horse2zebra
    batch_size: 2
    image_size: 64
    num_workers: 0
trainer:
  accelerator: cpu
  devices: 1
  max_steps: 8000
  val_check_interval: 1000
evaluation:
  samples: 280
  judge_steps: 600
  backbone: resnet18.a1_in1k
  backbone_size: 64
