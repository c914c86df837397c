# Ablation: no histogram loss on the shadow.
model:
  init_args:
    shadow_weight: 0
