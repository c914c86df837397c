# Ablation: a unit's output is added to its feature.
model:
  init_args:
    unit: res
