# Ablation: a convolution, with no state, replaces each unit.
model:
  init_args:
    unit: conv
