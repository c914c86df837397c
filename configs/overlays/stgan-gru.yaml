# Ablation: a unit's output is also its next state.
model:
  init_args:
    unit: gru
