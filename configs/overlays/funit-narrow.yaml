# The paper's recipe at the size of configs/small/funit.yaml, to compare the two on a CPU.
model:
  init_args:
    width: 8
    depth: 2
    blocks: 1
    code_size: 16
    mlp_width: 64
    discriminator_width: 8
    discriminator_stages: 3
data:
  init_args:
    batch_size: 4
    image_size: 32
    num_workers: 0
trainer:
  accelerator: cpu
  devices: 1
  precision: 32-true
  val_check_interval: 1000
evaluation:
  samples: 280
  judge_steps: 600
  backbone: resnet18.a1_in1k
  backbone_size: 64
