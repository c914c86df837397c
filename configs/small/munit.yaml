# MUNIT's networks, narrow at 64 px, at a higher rate, with heavier L1 terms and twin starts.
# It learns on a CPU in minutes.
seed_everything: 0
model:
  class_path: lightning_modules.MUNIT
  init_args:
    width: 16
    blocks: 2
    mlp_width: 32
    discriminator_width: 16
    discriminator_depth: 3
    discriminator_scales: 2
    reconstruction_weight: 40
    cycle_weight: 30
    same_start: true
    learning_rate: 1.0e-3
    halving_steps: 2000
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
  max_steps: 5000
  val_check_interval: 1000
evaluation:
  samples: 280
  judge_steps: 600
  backbone: resnet18.a1_in1k
  backbone_size: 64
