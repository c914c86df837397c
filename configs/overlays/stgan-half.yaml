# After configs/stgan.yaml, for a CPU: half the width, 64 px, one layer fewer and 7 attributes. See docs/results.md.
model:
  init_args:
    width: 32
    depth: 4
    discriminator_width: 32
    head_width: 512
data:
  init_args:
    preferred_attributes: [Black_Hair, Blond_Hair, Brown_Hair, Bangs, Eyeglasses, Mouth_Slightly_Open, Mustache]
    batch_size: 8
    image_size: 64
    num_workers: 0
trainer:
  accelerator: cpu
  precision: 32-true
  max_steps: 2000
  val_check_interval: 500
