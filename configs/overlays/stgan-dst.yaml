# Ablation: the generator is told the target attributes, not their difference.
model:
  init_args:
    conditioning: target
