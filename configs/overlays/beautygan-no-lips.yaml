# Ablation: no histogram loss on the lips.
model:
  init_args:
    lips_weight: 0
