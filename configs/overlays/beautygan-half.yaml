# After configs/beautygan.yaml, for a CPU: half the width, 64 px, and one discriminator layer fewer. See docs/results.md.
model:
  init_args:
    width: 32
    discriminator_width: 32
    discriminator_depth: 2
data:
  init_args:
    image_size: 64
    num_workers: 0
trainer:
  accelerator: cpu
  precision: 32-true
  max_steps: 5500
  val_check_interval: 500
