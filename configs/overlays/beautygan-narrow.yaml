# The paper's recipe at the size of configs/small/beautygan.yaml, to compare the two on a CPU.
model:
  init_args:
    width: 8
    blocks: 2
    discriminator_width: 8
    discriminator_depth: 2
data:
  init_args:
    batch_size: 2
    image_size: 64
    num_workers: 0
trainer:
  accelerator: cpu
  devices: 1
  precision: 32-true
  val_check_interval: 500
evaluation:
  samples: 500
  backbone: resnet18.a1_in1k
  backbone_size: 64
