# After configs/beautygan.yaml: one pair on each of four GPUs, for the same 300 epochs.
data:
  init_args:
    batch_size: 4
trainer:
  devices: 4
  max_steps: 173475
