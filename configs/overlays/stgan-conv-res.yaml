# Ablation: as conv, added to the feature.
model:
  init_args:
    unit: conv-res
