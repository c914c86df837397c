# Ablation: no histogram loss on the skin.
model:
  init_args:
    skin_weight: 0
