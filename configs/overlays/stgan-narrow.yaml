# The paper's recipe at the size of configs/small/stgan.yaml, to compare the two on a CPU.
model:
  init_args:
    width: 8
    depth: 4
    discriminator_width: 8
    head_width: 64
data:
  init_args:
    preferred_attributes: [Black_Hair, Blond_Hair, Brown_Hair, Bangs, Eyeglasses, Mouth_Slightly_Open, Mustache]
    batch_size: 8
    image_size: 64
    num_workers: 0
trainer:
  accelerator: cpu
  devices: 1
  precision: 32-true
  val_check_interval: 1000
evaluation:
  samples: 500
  judge_steps: 1000
  backbone: resnet18.a1_in1k
  backbone_size: 64
